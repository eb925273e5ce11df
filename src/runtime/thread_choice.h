// Learns from the clock whether some work is faster on the caller's thread alone than shared with a pool.
#pragma once

#include <algorithm>
#include <atomic>

namespace xlalite::runtime {

// Any number of threads may use one.
class ThreadChoice {
 public:
  // Work that takes longer than this on the pool is never tried alone.
  explicit ThreadChoice(double longest_trial) : longest_trial_(longest_trial), on_pool_(longest_trial) {}

  bool prefers_alone() const { return on_pool_ < longest_trial_ && alone_ <= on_pool_; }

  // The other way's time fades, so that it is tried again now and then. Within a series, a time rises only by steps,
  // since one run may have been paused.
  void note(bool is_alone, double time) {
    constexpr double kFading = 1 - 1.0 / 128;
    constexpr double kSteepestRise = 1.25;
    std::atomic<double>& own = is_alone ? alone_ : on_pool_;
    std::atomic<double>& other = is_alone ? on_pool_ : alone_;
    const bool is_in_series = was_alone_.exchange(is_alone, std::memory_order_relaxed) == is_alone;
    own.store(is_in_series ? std::min(time, kSteepestRise * own) : time, std::memory_order_relaxed);
    other.store(other * kFading, std::memory_order_relaxed);
  }

 private:
  double longest_trial_;
  std::atomic<double> alone_ = 0;
  std::atomic<double> on_pool_;
  std::atomic<bool> was_alone_ = false;
};

}  // namespace xlalite::runtime
