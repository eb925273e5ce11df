// How threads share the launches of one run.
#pragma once

#include "runtime/executable.h"

namespace xlalite::runtime {

// A launch, for the values of the symbols.
struct SizedLaunch {
  int64_t tasks = 0;
  double cycles = 0;
  int threads = 1;
  size_t first_scratch = 0;   // In `Sharing::scratch_bytes`.
  size_t scratch_stride = 0;  // From one worker's to the next one's.
  // A batch runs as one loop over pieces, of which each launch has one for each of its threads.
  int first_piece = 0;
  // If it is the first of a batch that pays: its launches, and their threads.
  int batch = 1;
  int batch_threads = 1;
  bool is_small = false;  // It is in a loop, and is shared only because the helpers are awake.
};

class Sharing {
 public:
  Sharing() = default;
  Sharing(const ProgramLayout& layout, const Dims& symbols, int team_size);

  // Sets its tasks, cycles, threads and scratch space.
  void resize(SizedLaunch& sized, const ir::Launch& launch, const Dims& symbols);

  std::vector<SizedLaunch> launches;
  std::vector<size_t> scratch_bytes;
  size_t all_scratch_bytes = 0;
  int most_threads = 1;
  double small_cycles = 0;  // Of the launches that are small.

 private:
  int threads_for(double cycles, int64_t tasks) const;
  void close_batch(std::span<SizedLaunch> batch);

  double cycles_for_a_thread_ = 1;
  int usable_threads_ = 1;
};

// By the plan's own costs, with packed weights at hand, and with the launches of a loop counted once.
struct Estimate {
  double serial_share;  // Of the work, what runs on one thread with nothing beside it.
  double speed_up;      // Over the same plan on one thread.
};
Estimate estimate_of(const ProgramLayout& layout, const Dims& symbols, int team_size);

}  // namespace xlalite::runtime
