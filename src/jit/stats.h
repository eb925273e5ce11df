// Totals over the whole process.
#pragma once

#include <atomic>
#include <cstdint>

namespace xlalite::runtime {

struct Stats {
  std::atomic<int64_t> clusters;
  std::atomic<int64_t> ops_clustered;
  std::atomic<int64_t> ops_left;
  std::atomic<int64_t> compiles;
  std::atomic<int64_t> disk_hits;
  std::atomic<int64_t> compiled_runs;
  std::atomic<int64_t> fallback_runs;
  std::atomic<int64_t> compile_nanoseconds;
  std::atomic<int64_t> clusters_returned;
  std::atomic<int64_t> kept_bytes;  // Now, and not in total.
};

inline Stats stats;

}  // namespace xlalite::runtime
