// One run of an executable: its temporaries, and its launches. A loop keeps them for all its iterations.
#pragma once

#include "runtime/executable.h"
#include "runtime/late_buffers.h"
#include "runtime/placement.h"
#include "runtime/pool.h"
#include "runtime/sharing.h"
#include "runtime/team.h"

namespace xlalite::runtime {

// Denormals must be flushed while it runs.
class CpuRun {
 public:
  CpuRun(const Executable& executable, Team& team, WeightStore& store)
      : executable_(executable),
        plan_(executable.layout.plan),
        team_(team),
        store_(store),
        addresses_(plan_.buffers.size()) {}

  // Returns false if a check fails, or if a loop is cancelled or abandoned for another thread's turn. No input is
  // overwritten then. A loop that commits gives results in those cases too, and `ending` tells.
  bool run(std::span<const void* const> inputs, const Dims& symbols, OutputAllocator& caller);
  Launcher::Ending ending() const { return ending_; }
  // After a failed check: its place in `Plan::failures`.
  size_t failure() const { return failure_; }
  // The iterations of the last run that count, and those that were lost if it was abandoned.
  int64_t kept_iterations() const { return kept_iterations_; }
  std::optional<int64_t> abandoned_iterations() const { return abandoned_iterations_; }
  // Drops what it has packed for this call alone, since an input may have changed at the same address.
  void forget_packed_inputs() { weight_cache_.reset(); }

 private:
  struct ControlRun;

  int64_t size(const ir::Index& index) const {
    return index.is_constant() ? index.constant_term() : evaluate(index, symbols_);
  }
  std::shared_ptr<const WeightCache::PackedWeights> packed_for(std::span<const void* const> inputs,
                                                               OutputAllocator& caller);
  void size_launches();
  void clear(int id);
  bool set_sizes(const ir::PlannedSet& set, Launcher& launcher);
  void copy_late(const ir::LateCopy& copy, const WeightCache::PackedWeights* packed);
  void reserve(int buffer, const ir::Index& bytes);
  void resize(size_t launch);
  void place_late_outputs();
  void place_temporaries();
  void place_borders(std::span<const void* const> inputs, OutputAllocator& caller);
  bool run_control(const WeightCache::PackedWeights* packed, OutputAllocator& caller, OutputAllocator* watcher);
  void note_loop_time(int64_t nanoseconds, int64_t iterations) const;
  void* address(int buffer, const WeightCache::PackedWeights* packed) const;
  void** arguments_of(size_t launch, int worker, const WeightCache::PackedWeights* packed);
  void launch(size_t at, const WeightCache::PackedWeights* packed);
  void launch_batch(size_t at, const WeightCache::PackedWeights* packed);
  bool call_host(size_t at, const WeightCache::PackedWeights* packed, OutputAllocator& caller);
  void launch_all(size_t begin, size_t end, const WeightCache::PackedWeights* packed, OutputAllocator* watcher);

  const Executable& executable_;
  const ir::Plan& plan_;
  Team& team_;
  WeightStore& store_;
  OutputAllocator* awaits_outputs_ = nullptr;  // The caller, until late outputs are placed.
  Dims given_symbols_;
  Dims symbols_;  // With those that the program has set.
  std::vector<void*> addresses_;
  Sharing sharing_;
  size_t most_arguments_ = 0;
  std::vector<void*> arguments_;  // That many for each worker.
  Memory arena_;
  char* scratch_ = nullptr;
  size_t scratch_room_ = 0;
  Memory late_scratch_;  // Once the arena's is too small.
  LateBuffers late_buffers_;
  bool has_run_ = false;
  bool runs_small_launches_alone_ = false;
  size_t failure_ = 0;
  int64_t kept_iterations_ = 0;
  std::optional<int64_t> abandoned_iterations_;
  Launcher::Ending ending_ = Launcher::Ending::kFinished;
  std::unique_ptr<WeightCache> weight_cache_;  // For what a loop does not change, but the next call may.
};

}  // namespace xlalite::runtime
