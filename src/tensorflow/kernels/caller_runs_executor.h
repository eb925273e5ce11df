// Lets a thread of a pool wait for work that it hands to that pool.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

namespace xlalite::plugin {

// Each task is offered to the pool and to the waiting thread, and runs once. So the wait ends even if every thread of
// the pool waits in this way. The first task wakes no thread, since the one that adds it is about to wait.
class CallerRunsExecutor {
 public:
  using Task = std::function<void()>;

  explicit CallerRunsExecutor(std::function<void(Task)> pool) : pool_(std::move(pool)) {}

  void add(Task task);
  void finish();
  void work_until_finished();

 private:
  struct Offer {
    void take();

    Task task;
    std::atomic<bool> is_taken = false;
  };

  std::function<void(Task)> pool_;
  std::atomic<bool> has_had_a_task_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<Offer>> offers_;
  bool is_finished_ = false;
};

}  // namespace xlalite::plugin
