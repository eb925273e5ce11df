#include "tensorflow/kernels/caller_runs_executor.h"

#include <utility>

namespace xlalite::plugin {

void CallerRunsExecutor::Offer::take() {
  if (!is_taken.exchange(true)) std::exchange(task, nullptr)();
}

void CallerRunsExecutor::add(Task task) {
  const auto offer = std::make_shared<Offer>(std::move(task));
  if (has_had_a_task_.exchange(true)) pool_([offer] { offer->take(); });
  const std::scoped_lock lock(mutex_);
  // The waiting thread may be busy for all of a long loop.
  while (!offers_.empty() && offers_.front()->is_taken) offers_.pop_front();
  offers_.push_back(offer);
  changed_.notify_one();
}

void CallerRunsExecutor::finish() {
  const std::scoped_lock lock(mutex_);
  is_finished_ = true;
  changed_.notify_one();
}

void CallerRunsExecutor::work_until_finished() {
  for (;;) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_finished_ || !offers_.empty(); });
    if (is_finished_) return;
    const std::shared_ptr<Offer> offer = std::move(offers_.front());
    offers_.pop_front();
    lock.unlock();
    offer->take();
  }
}

}  // namespace xlalite::plugin
