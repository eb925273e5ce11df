// Times calls for the speed check. On a GPU the times come from events, which a later call reads, so no call waits.
#pragma once

#include <atomic>
#include <deque>
#include <functional>

#include "base/clock.h"
#include "base/forks.h"
#include "tensorflow/kernels/gpu_device.h"

namespace xlalite::plugin {

// Any number of threads may use one. If the driver fails, a time is never reported.
class CallTimer {
 public:
  struct Start {
    Clock::Time time;
    std::optional<runtime::cuda::Moment> on_gpu;
  };
  using Report = std::function<void(int64_t nanoseconds)>;

  static Start start(tf::OpKernelContext* context);
  // Reports come in the order of these calls. On a GPU, a call takes as long as the slower of the CPU and the device.
  void stop(tf::OpKernelContext* context, Start start, Report report);
  // Reports the calls that the GPU has finished. Returns how many it has not.
  size_t report_finished();

 private:
  struct Running {
    runtime::cuda::Moment start;
    runtime::cuda::Moment end;
    int64_t nanoseconds_on_cpu;
    Report report;
  };

  std::atomic<bool> has_running_ = false;
  Mutex mutex_;
  std::deque<Running> running_;
};

}  // namespace xlalite::plugin
