// Lets a thread of a pool wait for work that it hands to that pool.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

namespace xlalite::runtime {

// Each errand is offered to the pool and to the waiting thread, and runs once. So the wait ends even if every thread of
// the pool waits in this way.
class Errands {
 public:
  using Errand = std::function<void()>;

  explicit Errands(std::function<void(Errand)> pool) : pool_(std::move(pool)) {}

  void add(Errand errand);
  void finish();
  void work_until_finished();

 private:
  struct Offer {
    void take();

    Errand errand;
    std::atomic<bool> is_taken = false;
  };

  std::function<void(Errand)> pool_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<Offer>> offers_;
  bool is_finished_ = false;
};

}  // namespace xlalite::runtime
