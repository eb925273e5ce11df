#include "tensorflow/kernels/gpu_device.h"

#include "tensorflow/core/util/determinism.h"
#include "tensorflow/process.h"
#include "xla/stream_executor/stream.h"

namespace xlalite::plugin {
namespace {

// TensorFlow's allocator hands memory out again only to later work on the same stream.
class AllocatorMemory : public runtime::GpuMemory {
 public:
  explicit AllocatorMemory(tf::Allocator* allocator) : allocator_(allocator) {}

  void* take(size_t bytes) override { return allocator_->AllocateRaw(runtime::kAlignment, bytes); }
  void give(void* address, size_t /*bytes*/) noexcept override { allocator_->DeallocateRaw(address); }

 private:
  tf::Allocator* allocator_;
};

const Process::Gpu& gpu_behind(tf::OpKernelContext* context) {
  tf::Allocator* allocator = context->device()->GetAllocator({});
  const std::scoped_lock lock(process().backends_mutex);
  if (!process().gpus.contains(allocator)) {
    const runtime::cuda::Target target = runtime::cuda::current_target();  // An op runs in the context of its GPU.
    process().gpus.try_emplace(allocator, target, gpu::Backend(target), std::make_unique<AllocatorMemory>(allocator));
  }
  return process().gpus.at(allocator);
}

}  // namespace

const compiler::Backend& backend_of(tf::OpKernelContext* context) {
  if (is_gpu(context->device())) return gpu_behind(context).backend;
  // A plan may split a sum among its cores. Where every call must give the same bits, all pools get one plan.
  constexpr int kCoresOfEqualBits = 16;
  const int cores = tf::OpDeterminismRequired() ? kCoresOfEqualBits : threads_of(context);
  thread_local const cpu::Backend* latest = nullptr;
  if (latest != nullptr && latest->machine().cores == cores) return *latest;
  const std::scoped_lock lock(process().backends_mutex);
  latest = &process().cpus.try_emplace(cores, cpu::with_cores(cpu::native_target(), cores)).first->second;
  return *latest;
}

int threads_of(tf::OpKernelContext* context) {
  return std::clamp(context->device()->tensorflow_cpu_worker_threads()->num_threads, 1, process().cores);
}

std::atomic<int>& busy_teams_of(tf::OpKernelContext* context) {
  const void* pool = context->device()->tensorflow_cpu_worker_threads()->workers;
  thread_local decltype(Process::busy_teams)::value_type* latest = nullptr;
  if (latest != nullptr && latest->first == pool) return latest->second;
  const std::scoped_lock lock(process().backends_mutex);
  latest = &*process().busy_teams.try_emplace(pool).first;
  return latest->second;
}

std::optional<runtime::Gpu> gpu_of(tf::OpKernelContext* context) {
  if (!is_gpu(context->device())) return std::nullopt;
  ensure(context->op_device_context() != nullptr && context->op_device_context()->stream() != nullptr,
         "the op has no stream");
  const Process::Gpu& gpu = gpu_behind(context);
  return runtime::Gpu{
      gpu.target, {context->op_device_context()->stream()->platform_specific_handle().stream}, *gpu.memory};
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
  const runtime::cuda::Stream stream = gpu_of(context).value().stream;
  if (!is_on_gpu) stream.upload(to.data(), {data, data + to.size()});
  if (is_on_gpu && goes_to_gpu) stream.copy(to.data(), data, to.size());
  if (!goes_to_gpu) stream.download(to, data);
  return copy;
}

}  // namespace xlalite::plugin
