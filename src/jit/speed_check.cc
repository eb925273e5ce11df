#include "jit/speed_check.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "base/text.h"

namespace xlalite::jit {
namespace {

// The first compiled runs fill the pool and pack weights, so only the last half of these count.
constexpr size_t kCompiledRuns = 20;
constexpr size_t kMostProbes = 9;
// What our two ops cost the executor. A graph without the cluster would not pay it, and a direct call does not.
constexpr double kNanosecondsOfTheOps = 2000;
// Above what cold caches, or a compiler on the other core, can explain.
constexpr double kClearRatio = 2.5;
// What one call may lose while the system runs other threads: a few of the scheduler's time slices.
constexpr double kLongestPause = 20e6;
// TensorFlow takes more than this to dispatch an op.
constexpr int64_t kNanosecondsPerOp = 250;

double median_of(std::span<const int64_t> times) {
  std::vector<int64_t> sorted(times.begin(), times.end());
  std::ranges::sort(sorted);
  return static_cast<double>(sorted[sorted.size() / 2]);
}

double settled_time(std::span<const int64_t> compiled) { return median_of(compiled.last(kCompiledRuns / 2)); }

// A single short run proves nothing, since it may have been paused.
bool is_clearly_slower(int64_t their_best, size_t their_runs, double ours) {
  return their_runs > 0 && static_cast<double>(their_best) > kClearRatio * ours + (their_runs == 1 ? kLongestPause : 0);
}

}  // namespace

int SpeedCheck::class_of(int64_t elements, bool has_company) {
  const int size = std::min(static_cast<int>(2 * std::log2(static_cast<double>(elements) + 1)), kSizes - 1);
  return has_company ? kSizes + size : size;
}

void SpeedCheck::note(int size_class, Path path, int64_t nanoseconds) {
  const std::scoped_lock lock(mutex_);
  if (!is_open(size_class)) return;
  Times& times = times_[size_class];
  if (path == Path::kNoCode) {
    // TensorFlow's first run builds its kernels.
    if (!std::exchange(has_run_in_tensorflow_, true)) return;
    times.best_with_no_code = std::min(times.best_with_no_code, nanoseconds);
    ++times.runs_with_no_code;
  } else if (path == Path::kProbe) {
    times.probes.push_back(nanoseconds);
    states_[size_class] = State::kWarming;  // The paths take turns, so a change in the machine's load falls on both.
    judge(size_class, times);
  } else if (states_[size_class] == State::kWarming) {
    times.compiled.push_back(nanoseconds);
    if (nanoseconds < ops_ * kNanosecondsPerOp) {
      states_[size_class] = State::kWon;
    } else if (is_clearly_slower(times.best_with_no_code, times.runs_with_no_code, static_cast<double>(nanoseconds))) {
      win_clearly(size_class);
    } else if (times.compiled.size() >= kCompiledRuns) {
      states_[size_class] = State::kProbing;
    }
  }
}

void SpeedCheck::note_probe_on_both_paths(int size_class, int64_t compiled_nanoseconds,
                                          int64_t nanoseconds_in_tensorflow) {
  const std::scoped_lock lock(mutex_);
  if (states_[size_class] != State::kProbing) return;
  Times& times = times_[size_class];
  // A much shorter call says nothing of those that were timed, and it is the long ones that count.
  if (kClearRatio * static_cast<double>(compiled_nanoseconds) < settled_time(times.compiled))
    return give_up(size_class);
  const double scale = settled_time(times.compiled) / static_cast<double>(std::max<int64_t>(compiled_nanoseconds, 1));
  times.probes.push_back(std::llround(scale * static_cast<double>(nanoseconds_in_tensorflow)));
  judge(size_class, times);
}

// That speaks for half and twice the size too, which spares a server most of its probes.
void SpeedCheck::win_clearly(int size_class) {
  for (int near = std::max(size_class - 2, 0); near <= std::min(size_class + 2, kClasses - 1); ++near) {
    if (is_open(near)) states_[near] = State::kWon;
  }
}

// A probe is a slow call for a cluster that wins, so those stop as early as they can.
void SpeedCheck::judge(int size_class, const Times& times) {
  if (times.compiled.size() < kCompiledRuns) return;
  const double ours = settled_time(times.compiled) + (is_called_directly_ ? 0 : kNanosecondsOfTheOps);
  const int64_t their_best = std::ranges::min(times.probes);
  const double theirs = median_of(times.probes);
  if (is_clearly_slower(their_best, times.probes.size(), ours)) {
    win_clearly(size_class);
  } else if ((times.probes.size() > 2 && static_cast<double>(their_best) > ours) ||
             (times.probes.size() >= kMostProbes && theirs >= ours)) {
    states_[size_class] = State::kWon;
  } else if (times.probes.size() >= kMostProbes) {
    states_[size_class] = State::kLost;
    on_loss_(text("on inputs of about {:.0f} elements it takes {:.0f} microseconds there, and {:.0f} as compiled code",
                  std::exp2(size_class % kSizes / 2.0), theirs / 1e3, ours / 1e3));
  }
}

}  // namespace xlalite::jit
