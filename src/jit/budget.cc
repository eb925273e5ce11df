#include "jit/budget.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <fstream>

#include "base/checkpoint.h"
#include "base/text.h"

namespace xlalite::jit {
namespace {

double seconds_of_thread() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

int64_t pages_touched_by_thread() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_minflt;
}

int64_t resident_pages() {
  int64_t mapped = 0;
  int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident;
}

int64_t megabytes_of(int64_t pages) { return std::max<int64_t>(pages, 0) * sysconf(_SC_PAGESIZE) >> 20; }

}  // namespace

Budget::Budget(double seconds, int64_t megabytes)
    : seconds_(seconds),
      megabytes_(megabytes),
      first_second_(seconds_of_thread()),
      first_touched_(pages_touched_by_thread()),
      first_resident_(resident_pages()) {}

void Budget::check() const {
  if (seconds_of_thread() - first_second_ >= seconds_)
    throw Stopped(text("it passed the budget of {} s (xlalite_max_compile_seconds)", seconds_));
  // The system keeps no account of a thread's memory, so this takes the lesser of two bounds. The first also counts
  // pages that were given back, and the second those of other threads.
  if (megabytes_of(pages_touched_by_thread() - first_touched_) >= megabytes_ &&
      megabytes_of(resident_pages() - first_resident_) >= megabytes_)
    throw Stopped(text("it passed the budget of {} MiB (xlalite_max_compile_megabytes)", megabytes_));
}

}  // namespace xlalite::jit
