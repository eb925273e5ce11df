// The threads of one run: the caller, and helpers borrowed from the application's pool.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

namespace xlalite::runtime {

// Helpers call `schedule` too, and may do so just after their run has ended.
struct ThreadPool {
  int size = 1;
  std::function<void(std::function<void()>)> schedule = nullptr;
  // The teams that have shared out a loop on these threads, and have not been dismissed since. Smaller runs end too
  // soon to matter. Null if only one team at a time uses them.
  std::atomic<int>* busy_teams = nullptr;
};

class Team {
 public:
  // A small function, by value, so that a helper gets it in the cache line that it is waiting on. `worker` is below
  // the number of threads that were asked for, and no two threads have the same one at a time.
  class Work {
   public:
    Work() = default;
    template <typename Function>
    Work(const Function& function)  // NOLINT(*-explicit-*)
        : call_([](const void* state, int worker, int64_t begin, int64_t end) {
            (*static_cast<const Function*>(state))(worker, begin, end);
          }) {
      static_assert(sizeof(Function) <= sizeof(state_) && std::is_trivially_copyable_v<Function>);
      new (state_.data()) Function(function);
    }
    void operator()(int worker, int64_t begin, int64_t end) const { call_(state_.data(), worker, begin, end); }

   private:
    void (*call_)(const void* state, int worker, int64_t begin, int64_t end) = nullptr;
    alignas(void*) std::array<std::byte, 24> state_ = {};
  };

  explicit Team(const ThreadPool& pool) : pool_(pool) {}
  ~Team() { dismiss(); }
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  int size() const { return pool_.size; }

  // Covers [0, tasks) in pieces of `chunk`. Never waits for a helper that has not started, and calls none
  // that would have to share its core with another run on the pool.
  void parallel_for(int threads, int64_t tasks, int64_t chunk, const Work& work);
  // Helpers spin between the loops of one run. This gives their threads back to the pool, until the next loop.
  void dismiss();

 private:
  struct Shared;

  const ThreadPool& pool_;
  std::shared_ptr<Shared> shared_;
};

}  // namespace xlalite::runtime
