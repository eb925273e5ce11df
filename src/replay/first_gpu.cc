#include "replay/first_gpu.h"

#include <map>
#include <utility>

namespace xlalite::replay {
namespace {

// The driver's allocations wait for the device, so blocks are kept for the next run.
class KeptMemory : public runtime::GpuMemory {
 public:
  void* take(size_t bytes) override {
    if (auto idle = idle_.extract(bytes)) return idle.mapped();
    void* address = idle_.size() < kMostIdle ? runtime::cuda::allocate_memory(bytes) : nullptr;
    if (address != nullptr) return address;
    for (const auto& [size, unused] : std::exchange(idle_, {})) runtime::cuda::free_memory(unused);
    return runtime::cuda::allocate_memory(bytes);
  }

  void give(void* address, size_t bytes) noexcept override { idle_.emplace(bytes, address); }

 private:
  static constexpr size_t kMostIdle = 256;
  std::multimap<size_t, void*> idle_;
};

}  // namespace

const runtime::Gpu& first_gpu() {
  static const runtime::Gpu* const device = [] {
    runtime::cuda::use_first_gpu();
    return new runtime::Gpu{runtime::cuda::current_target(), {}, *new KeptMemory};
  }();
  return *device;
}

runtime::Value uploaded(const runtime::Value& value) {
  if (value.is_on_gpu || !value.is_tensor()) return value;
  runtime::Value copy = runtime::Value::allocated(value.type, Dims(value.dims.begin(), value.dims.end()), &first_gpu());
  first_gpu().stream.upload(copy.data, {value.data, value.data + value.bytes()});
  return copy;
}

runtime::Value downloaded(const runtime::Value& value) {
  if (!value.is_on_gpu) return value;
  runtime::Value copy = runtime::Value::allocated(value.type, Dims(value.dims.begin(), value.dims.end()));
  first_gpu().stream.download({copy.data, copy.bytes()}, value.data);
  return copy;
}

}  // namespace xlalite::replay
