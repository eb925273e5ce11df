#include "jit/queue.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <list>
#include <mutex>
#include <optional>
#include <utility>

namespace xlalite::runtime::queue {
namespace {

// Passes and destructors recurse along chains of ops. Only the pages that are touched take memory.
constexpr size_t kStackBytes = size_t{512} << 20;

constexpr std::chrono::milliseconds kHeadStart(100);
// A cancelled job ends within milliseconds, unless it is in a call of LLVM or NVRTC. Exit has one second in all.
constexpr std::chrono::milliseconds kPatienceAtExit(250);

struct State {
  bool is_idle() const { return cancelled || (jobs.empty() && !is_busy); }

  std::mutex mutex;
  std::condition_variable changed;
  std::list<Job> jobs;
  std::optional<pthread_t> thread;
  bool is_busy = false;
  std::atomic<bool> cancelled = false;
};

// Never destroyed, since TensorFlow's threads outlive static destructors.
State*& state() {
  static State* current = [] {
    // A child has no compile thread. If that thread was at work, it may hold any of LLVM's locks for ever.
    const auto start_afresh = [] {
      const bool was_idle = state()->is_idle();
      state() = new State;
      state()->cancelled = !was_idle;
    };
    pthread_atfork([] { state()->mutex.lock(); }, [] { state()->mutex.unlock(); }, start_afresh);
    std::atexit(shut_down);
    return new State;
  }();
  return current;
}

void* work(void* argument) {
  State& queue = *static_cast<State*>(argument);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  pthread_setname_np(pthread_self(), "xlalite-compile");
  for (std::unique_lock lock(queue.mutex);;) {
    queue.changed.wait(lock, [&] { return queue.cancelled || !queue.jobs.empty(); });
    const auto is_urgent = [](const Job& job) { return job.urgency() > 0; };
    queue.changed.wait_for(lock, kHeadStart,
                           [&] { return queue.cancelled || std::ranges::any_of(queue.jobs, is_urgent); });
    if (queue.cancelled) return nullptr;
    std::list<Job> next;
    next.splice(next.end(), queue.jobs,
                std::ranges::max_element(queue.jobs, {}, [](const Job& job) { return job.urgency(); }));
    queue.is_busy = true;
    lock.unlock();
    next.front().run(queue.cancelled);
    next.clear();
    lock.lock();
    queue.is_busy = false;
    queue.changed.notify_all();
  }
}

std::optional<pthread_t> start_thread(State& queue) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  pthread_t thread{};
  const bool started = pthread_create(&thread, &attributes, work, &queue) == 0;
  pthread_attr_destroy(&attributes);
  return started ? std::optional(thread) : std::nullopt;
}

// False if the thread is still in a job after the time.
bool stop_thread(std::chrono::milliseconds patience) {
  State& queue = *state();
  std::unique_lock lock(queue.mutex);
  queue.cancelled = true;
  queue.changed.notify_all();
  if (!queue.changed.wait_for(lock, patience, [&] { return !queue.is_busy; })) return false;
  const std::optional<pthread_t> thread = std::exchange(queue.thread, std::nullopt);
  lock.unlock();
  if (thread) pthread_join(*thread, nullptr);
  return true;
}

// The job would crash on the static objects that the rest of `exit` destroys. To suspend it instead could leave the
// allocator locked.
void exit_before_destructors(int status, void* /*unused*/) {
  if (stop_thread(std::chrono::milliseconds(0))) return;
  fcloseall();
  std::_Exit(status);
}

}  // namespace

bool add(Job job) {
  State& queue = *state();
  const std::scoped_lock lock(queue.mutex);
  if (queue.cancelled) return false;
  if (!queue.thread) queue.thread = start_thread(queue);
  if (!queue.thread) return false;
  queue.jobs.push_back(std::move(job));
  queue.changed.notify_all();
  return true;
}

void reconsider() {
  const std::scoped_lock lock(state()->mutex);
  state()->changed.notify_all();
}

bool wait_until(const std::function<bool()>& is_done) {
  State& queue = *state();
  std::unique_lock lock(queue.mutex);
  queue.changed.wait(lock, [&] { return queue.is_idle() || is_done(); });
  return is_done();
}

bool wait_for_all(std::chrono::milliseconds patience) {
  State& queue = *state();
  std::unique_lock lock(queue.mutex);
  return queue.changed.wait_for(lock, patience, [&] { return queue.is_idle(); });
}

void shut_down() {
  // The last handler to be added runs first, even if `exit` has begun.
  if (!stop_thread(kPatienceAtExit)) on_exit(exit_before_destructors, nullptr);
}

}  // namespace xlalite::runtime::queue
