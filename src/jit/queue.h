// The one thread that compiles.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>

namespace xlalite::runtime::queue {

struct Job {
  // The job with the highest runs next. At 0 it waits for a short time, or until `reconsider` finds it higher.
  std::function<int64_t()> urgency;
  std::function<void(const std::atomic<bool>& cancelled)> run;  // Must not throw.
};

// False if the job will never run: the process is exiting, or has no thread to spare.
bool add(Job job);
void reconsider();

// Returns once `is_done`, which is asked after each job, or once no job is left that can run. False in that case.
bool wait_until(const std::function<bool()>& is_done);
// False if jobs are left after the time.
bool wait_for_all(std::chrono::milliseconds patience);

// Cancels the running job, drops the others, and joins the thread. It waits for a short time only: if the job is still
// running when the process exits, that skips its static destructors.
void shut_down();

}  // namespace xlalite::runtime::queue
