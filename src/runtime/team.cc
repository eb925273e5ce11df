#include "runtime/team.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <ranges>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "base/denormals.h"

namespace xlalite::runtime {
namespace {

// About twice the time to wake a thread. After it, a spinning thread gives its core away.
constexpr std::chrono::microseconds kPatience(100);

// Those that have shared out a loop, and have not been dismissed since. Smaller runs end too soon to matter.
std::atomic<int> busy_teams = 0;

// Returns false if the patience ran out first.
template <typename Condition>
bool spin_until(Condition condition) {
  // Unlike a pause, reading the clock slows down another thread on the same core.
  constexpr int kPausesPerLook = 32;
  std::chrono::steady_clock::time_point start;
  for (int pauses = 1; !condition(); ++pauses) {
    if (pauses == kPausesPerLook) start = std::chrono::steady_clock::now();
    if (pauses % kPausesPerLook == 0 && std::chrono::steady_clock::now() > start + kPatience) return false;
#ifdef __x86_64__
    _mm_pause();
#endif
  }
  return true;
}

// The units of a share that nobody has taken. One exchange takes some, and shows which loop they belong to.
struct Range {
  static constexpr int64_t kMostUnits = (1 << 24) - 1;

  uint64_t next : 24;
  uint64_t end : 24;
  uint64_t threads : 16;
};

// All that a worker needs of a loop. Each line that passes between two cores costs as much as a small kernel.
struct alignas(64) Share {
  // Returns after the last unit has been taken.
  void work_off(int worker) {
    for (Range seen = range.load(); seen.next < seen.end && std::cmp_less(worker, uint64_t{seen.threads});) {
      Range rest = seen;
      rest.next = std::min<uint64_t>(seen.next + chunk.load(std::memory_order_relaxed), seen.end);
      if (!range.compare_exchange_weak(seen, rest)) continue;
      // The caller now waits for these units, and so leaves the other members alone.
      work(worker, static_cast<int64_t>(seen.next) * unit, std::min(static_cast<int64_t>(rest.next) * unit, tasks));
      unfinished -= static_cast<int32_t>(rest.next - seen.next);
      seen = range.load();
    }
  }

  std::atomic<Range> range = Range{};
  std::atomic<int32_t> unfinished = 0;
  std::atomic<uint32_t> chunk = 1;
  int64_t tasks = 0;
  int64_t unit = 1;
  Team::Work work;
};

}  // namespace

// Helpers may start after the run has ended, so they own this with the team.
struct Team::Shared {
  explicit Shared(int threads) : shares(threads), has_helper(threads) {}

  // Each worker starts on a share of its own, so that it meets the same rows in the next kernel, and then helps the
  // others.
  void work_off(int worker, int threads) {
    for (int turn = 0; turn < threads; ++turn) shares[(worker + turn) % threads].work_off(worker);
  }

  void help(int worker) {
    const FlushDenormals flush;
    Range seen{};
    const auto has_work = [&] {
      seen = shares[worker].range.load();
      return seen.next < seen.end || finished;
    };
    while (spin_until(has_work) && !finished) work_off(worker, seen.threads);
    has_helper[worker] = false;
  }

  std::vector<Share> shares;
  std::vector<std::atomic<bool>> has_helper;
  std::atomic<bool> finished = false;
};

void Team::dismiss() {
  if (!shared_) return;
  std::exchange(shared_, nullptr)->finished = true;
  --busy_teams;
}

void Team::call_helpers(int threads) noexcept {
  for (int worker = 1; worker < threads; ++worker) {
    if (shared_->has_helper[worker]) continue;
    shared_->has_helper[worker] = true;
    try {
      pool_.schedule([shared = shared_, worker] { shared->help(worker); });
    } catch (const std::bad_alloc&) {
      shared_->has_helper[worker] = false;  // The loop is out, and fewer threads can do it.
    }
  }
}

void Team::parallel_for(int threads, int64_t tasks, int64_t chunk, const Work& work) {
  if (threads <= 1) return work(0, 0, tasks);
  if (!shared_) {
    shared_ = std::make_shared<Shared>(pool_.size);
    ++busy_teams;
  }
  threads = std::min(threads, pool_.size / busy_teams.load(std::memory_order_relaxed));
  if (threads <= 1) return work(0, 0, tasks);
  const int64_t unit = tasks / Range::kMostUnits + 1;
  const auto units = static_cast<uint64_t>((tasks + unit - 1) / unit);
  const std::span<Share> shares = std::span(shared_->shares).first(threads);
  for (uint64_t worker = threads; Share & share : shares | std::views::reverse) {
    const Range range{units * (worker - 1) / threads, units * worker / threads, static_cast<uint64_t>(threads)};
    share.work = work;
    share.tasks = tasks;
    share.unit = unit;
    share.chunk.store(std::clamp<int64_t>(chunk / unit, 1, Range::kMostUnits), std::memory_order_relaxed);
    share.unfinished.store(range.end - range.next, std::memory_order_relaxed);
    share.range.store(range, std::memory_order_release);
    --worker;
  }
  call_helpers(threads);
  shared_->work_off(0, threads);
  for (const Share& share : shares) {
    while (!spin_until([&] { return share.unfinished == 0; })) std::this_thread::yield();
  }
}

}  // namespace xlalite::runtime
