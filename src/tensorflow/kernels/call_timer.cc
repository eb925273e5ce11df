#include "tensorflow/kernels/call_timer.h"

namespace xlalite::plugin {
namespace {

std::optional<runtime::cuda::Moment> moment_on_gpu(tf::OpKernelContext* context) try {
  const std::optional<runtime::Gpu> gpu = gpu_of(context);
  return gpu ? std::optional(runtime::cuda::Moment(gpu->stream)) : std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace

CallTimer::Start CallTimer::start(tf::OpKernelContext* context) {
  std::optional<runtime::cuda::Moment> on_gpu = moment_on_gpu(context);
  return {Clock::now(), std::move(on_gpu)};
}

void CallTimer::stop(tf::OpKernelContext* context, Start start, Report report) {
  const int64_t nanoseconds = nanoseconds_since(start.time);
  if (!is_gpu(context->device())) return report(nanoseconds);
  std::optional<runtime::cuda::Moment> end = moment_on_gpu(context);
  if (!start.on_gpu || !end) return;
  const std::scoped_lock lock(mutex_);
  running_.push_back({*std::move(start.on_gpu), *std::move(end), nanoseconds, std::move(report)});
  has_running_ = true;
}

size_t CallTimer::report_finished() {
  if (!has_running_.load(std::memory_order_relaxed)) return 0;
  const std::scoped_lock lock(mutex_);
  try {
    for (; !running_.empty(); running_.pop_front()) {
      const Running& call = running_.front();
      const std::optional<int64_t> nanoseconds = call.end.nanoseconds_since(call.start);
      if (!nanoseconds) break;
      call.report(std::max(*nanoseconds, call.nanoseconds_on_cpu));
    }
  } catch (const Error&) {
    running_.clear();
  }
  has_running_ = !running_.empty();
  return running_.size();
}

}  // namespace xlalite::plugin
