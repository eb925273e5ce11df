#include "base/phases.h"

#include <algorithm>
#include <utility>

namespace xlalite {
namespace {

thread_local PhaseClock* innermost_clock = nullptr;

}  // namespace

void PhaseTimes::add(std::string_view phase, double seconds) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(totals_, phase, &Totals::value_type::first);
  (found == totals_.end() ? totals_.emplace_back(phase, 0) : *found).second += seconds;
}

PhaseTimes::Totals PhaseTimes::totals() const {
  const std::scoped_lock lock(mutex_);
  return totals_;
}

PhaseClock::PhaseClock(PhaseTimes* times) : times_(times), outer_(std::exchange(innermost_clock, this)) {}

PhaseClock::~PhaseClock() {
  begin({});
  innermost_clock = outer_;
}

void PhaseClock::begin(std::string_view phase) {
  PhaseClock* clock = innermost_clock;
  if (clock == nullptr || clock->times_ == nullptr) return;
  const auto now = std::chrono::steady_clock::now();
  if (!clock->phase_.empty())
    clock->times_->add(clock->phase_, std::chrono::duration<double>(now - clock->start_).count());
  clock->phase_ = phase;
  clock->start_ = now;
}

}  // namespace xlalite
