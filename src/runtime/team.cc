#include "runtime/team.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <span>
#include <thread>
#include <vector>

#include "base/denormals.h"

namespace xlalite::runtime {
namespace {

// About twice the time to wake a thread. After it, a spinning thread gives its core away.
constexpr std::chrono::microseconds kPatience(100);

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

struct alignas(64) Share {
  std::atomic<int64_t> next;
  int64_t end = 0;
};

// Each worker starts on a share of its own, so that it meets the same rows in the next kernel, and then helps the
// others.
class ParallelLoop {
 public:
  ParallelLoop(std::span<Share> shares, int64_t tasks, int64_t chunk, const Team::Work& work)
      : shares_(shares), chunk_(chunk), work_(work) {
    const auto threads = static_cast<int>(shares.size());
    for (int worker = 0; worker < threads; ++worker) {
      shares_[worker].next = tasks * worker / threads;
      shares_[worker].end = tasks * (worker + 1) / threads;
    }
  }

  int claim_worker() { return workers_++; }

  void run(int worker) {
    const auto threads = static_cast<int>(shares_.size());
    for (int turn = 0; turn < threads && worker < threads; ++turn) {
      Share& share = shares_[(worker + turn) % threads];
      for (int64_t begin = 0; (begin = share.next.fetch_add(chunk_)) < share.end;) {
        work_(worker, begin, std::min(begin + chunk_, share.end));
      }
    }
  }

 private:
  std::span<Share> shares_;
  int64_t chunk_;
  const Team::Work& work_;
  std::atomic<int> workers_ = 1;
};

}  // namespace

// Helpers may start after the run has ended, so they own this with the team.
struct Team::Shared {
  explicit Shared(int threads) : shares(threads) {}

  void help() {
    const FlushDenormals flush;
    for (int64_t seen = 0; spin_until([&] { return loops != seen || finished; }) && !finished;) {
      // While `inside` is raised, the caller keeps the loop alive.
      ++inside;
      seen = loops;
      if (ParallelLoop* current = loop) current->run(current->claim_worker());
      --inside;
    }
    --helpers;
  }

  std::vector<Share> shares;
  std::atomic<ParallelLoop*> loop = nullptr;
  std::atomic<int64_t> loops = 0;
  std::atomic<int> inside = 0;
  std::atomic<int> helpers = 0;
  std::atomic<bool> finished = false;
};

Team::~Team() {
  if (shared_) shared_->finished = true;
}

// They are counted once: those that find no work quit, and may do so as fast as new ones are scheduled.
void Team::call_helpers(int wanted) noexcept {
  try {
    for (int missing = wanted - shared_->helpers; missing > 0; --missing) {
      pool_.schedule([shared = shared_] { shared->help(); });
      ++shared_->helpers;
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the loop is out, and fewer threads can do it.
  }
}

void Team::parallel_for(int threads, int64_t tasks, int64_t chunk, const Work& work) {
  if (threads <= 1) return work(0, 0, tasks);
  if (!shared_) shared_ = std::make_shared<Shared>(pool_.size);
  ParallelLoop loop(std::span(shared_->shares).first(threads), tasks, chunk, work);
  shared_->loop = &loop;
  ++shared_->loops;
  call_helpers(threads - 1);
  loop.run(0);
  shared_->loop = nullptr;
  while (!spin_until([&] { return shared_->inside == 0; })) std::this_thread::yield();
}

}  // namespace xlalite::runtime
