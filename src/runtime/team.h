// The threads of one run: the caller, and helpers borrowed from the host's pool.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace xlalite::runtime {

struct ThreadPool {
  int size = 1;
  std::function<void(std::function<void()>)> schedule = nullptr;
};

class Team {
 public:
  // `worker` is below the number of threads that were asked for, and no two threads have the same one at a time.
  using Work = std::function<void(int worker, int64_t begin, int64_t end)>;

  explicit Team(const ThreadPool& pool) : pool_(pool) {}
  // Helpers spin between the loops of one run, and stop here.
  ~Team();
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  int size() const { return pool_.size; }

  // Covers [0, tasks) in pieces of `chunk`. Never waits for a helper that has not started.
  void parallel_for(int threads, int64_t tasks, int64_t chunk, const Work& work);

 private:
  struct Shared;

  void call_helpers(int wanted) noexcept;
  const ThreadPool& pool_;
  std::shared_ptr<Shared> shared_;
};

}  // namespace xlalite::runtime
