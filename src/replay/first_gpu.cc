#include "replay/first_gpu.h"

#include <map>
#include <utility>

namespace xlalite::replay {
namespace {

// The driver's allocations wait for the device, so blocks are kept for the next run.
class KeptMemory : public runtime::DeviceMemory {
 public:
  void* take(size_t bytes) override {
    if (auto idle = idle_.extract(bytes)) return idle.mapped();
    void* address = idle_.size() < kMostIdle ? gpu::allocate_memory(bytes) : nullptr;
    if (address != nullptr) return address;
    for (const auto& [size, unused] : std::exchange(idle_, {})) gpu::free_memory(unused);
    return gpu::allocate_memory(bytes);
  }

  void give(void* address, size_t bytes) noexcept override { idle_.emplace(bytes, address); }

 private:
  static constexpr size_t kMostIdle = 256;
  std::multimap<size_t, void*> idle_;
};

}  // namespace

const runtime::Device& first_gpu() {
  static const runtime::Device* const device = [] {
    gpu::use_first_gpu();
    return new runtime::Device{gpu::current_target(), {}, *new KeptMemory};
  }();
  return *device;
}

runtime::Value uploaded(const runtime::Value& value) {
  if (value.is_on_device || !value.is_tensor()) return value;
  runtime::Value copy = runtime::Value::allocated(value.type, Dims(value.dims.begin(), value.dims.end()), &first_gpu());
  first_gpu().stream.upload(copy.data, {value.data, value.data + value.bytes()});
  return copy;
}

runtime::Value downloaded(const runtime::Value& value) {
  if (!value.is_on_device) return value;
  runtime::Value copy = runtime::Value::allocated(value.type, Dims(value.dims.begin(), value.dims.end()));
  first_gpu().stream.download({copy.data, copy.bytes()}, value.data);
  return copy;
}

}  // namespace xlalite::replay
