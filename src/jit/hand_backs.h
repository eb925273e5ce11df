// While a cluster's code hands one call after another back to TensorFlow, most calls skip the code.
//
// Valid data may fail a check, as a NaN in a 3-D pool does where host calls are off. Such a call takes the time of both
// paths, which says nothing of the code's speed on other data. So the speed check leaves it out, and this bounds what
// it costs.
#pragma once

#include <algorithm>
#include <atomic>

namespace xlalite::jit {

// Any number of threads may use one. If they race, a call more or less tries the code.
class HandBacks {
 public:
  bool skips_code() {
    if (skips_.load(std::memory_order_relaxed) <= 0) return false;
    --skips_;
    return true;
  }

  void note(bool is_handed_back) {
    constexpr int kMostSkips = 31;  // The code then adds a thirtieth of its time.
    const int streak = streak_.load(std::memory_order_relaxed);
    if (!is_handed_back && streak == 0) return;
    streak_ = is_handed_back ? std::min(streak + 1, 2 * kMostSkips) : 0;
    skips_ = streak_ < kLeastStreak ? 0 : streak_ / 2;
  }

 private:
  static constexpr int kLeastStreak = 4;

  std::atomic<int> streak_ = 0;
  std::atomic<int> skips_ = 0;
};

}  // namespace xlalite::jit
