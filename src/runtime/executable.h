// A graph of the tensor IR as machine code, with the plan for its memory.
#pragma once

#include "runtime/code.h"
#include "runtime/gpu/code.h"
#include "runtime/thread_choice.h"
#include "runtime/weight_cache.h"

namespace xlalite::runtime {

// All of an executable but its code, as plain data.
struct ProgramLayout {
  ir::Plan plan;  // Its kernels have no bodies.
  // For each launch, and then for the function of `plan.control`.
  std::vector<Hash> names = {};
  std::vector<std::string> descriptions = {};
  ir::Costs costs = {};
};

// Sharing the small kernels of a loop pays between cores with a common cache, and may double their time between others.
// The system can move our threads from one case to the other at any time.
struct LoopSharing {
  ThreadChoice choice{1e9};        // In nanoseconds for each estimated cycle.
  std::atomic<int> cold_runs = 3;  // These touch fresh pages and pack weights, so their times do not count.
};

// Any number of threads may run one at a time (cpu_run.h, gpu_run.h).
struct Executable {
  size_t kernel_count() const { return layout.names.size(); }

  ProgramLayout layout;
  // For a CPU.
  std::vector<std::shared_ptr<const Code>> codes = {};
  std::unique_ptr<WeightCache> weight_cache = nullptr;
  std::unique_ptr<LoopSharing> loop_sharing = std::make_unique<LoopSharing>();
  // For a GPU.
  std::unique_ptr<GpuCode> gpu_code = nullptr;
};

}  // namespace xlalite::runtime
