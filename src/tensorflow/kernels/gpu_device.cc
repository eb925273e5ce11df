#include "tensorflow/kernels/gpu_device.h"

#include <map>
#include <mutex>

#include "xla/stream_executor/stream.h"

namespace xlalite::plugin {
namespace {

// TensorFlow's allocator hands memory out again only to later work on the same stream.
class AllocatorMemory : public runtime::DeviceMemory {
 public:
  explicit AllocatorMemory(tf::Allocator* allocator) : allocator_(allocator) {}

  void* take(size_t bytes) override { return allocator_->AllocateRaw(runtime::kAlignment, bytes); }
  void give(void* address, size_t /*bytes*/) noexcept override { allocator_->DeallocateRaw(address); }

 private:
  tf::Allocator* allocator_;
};

}  // namespace

std::optional<runtime::Device> gpu_of(tf::OpKernelContext* context) {
  if (context->device()->tensorflow_accelerator_device_info() == nullptr) return std::nullopt;
  ensure(context->op_device_context() != nullptr && context->op_device_context()->stream() != nullptr,
         "the op has no stream");
  // The allocators of GPUs last as long as the process. While an op runs, its GPU's context is current.
  static auto& mutex = *new std::mutex;
  static auto& known = *new std::map<tf::Allocator*, std::pair<gpu::Target, AllocatorMemory>>;
  tf::Allocator* allocator = context->device()->GetAllocator({});
  const std::scoped_lock lock(mutex);
  if (!known.contains(allocator)) known.try_emplace(allocator, gpu::current_target(), allocator);
  auto& [target, memory] = known.at(allocator);
  return runtime::Device{target, {context->op_device_context()->stream()->platform_specific_handle().stream}, memory};
}

tf::Tensor copy_of(tf::OpKernelContext* context, tf::DataType type, const tf::TensorShape& shape, const char* data,
                   bool is_on_gpu, bool goes_to_gpu) {
  tf::AllocatorAttributes place;
  place.set_on_host(!goes_to_gpu);
  tf::Tensor copy(context->device()->GetAllocator(place), type, shape);
  if (!copy.IsInitialized()) throw std::bad_alloc();
  const std::span to(static_cast<char*>(copy.data()), copy.TotalBytes());
  if (!is_on_gpu && !goes_to_gpu) {
    std::copy_n(data, to.size(), to.data());
    return copy;
  }
  const gpu::Stream stream = gpu_of(context).value().stream;
  if (!is_on_gpu) stream.upload(to.data(), {data, data + to.size()});
  if (is_on_gpu && goes_to_gpu) stream.copy(to.data(), data, to.size());
  if (!goes_to_gpu) stream.download(to, data);
  return copy;
}

}  // namespace xlalite::plugin
