// A graph of the tensor IR as machine code, with the plan for its memory.
#pragma once

#include "runtime/code.h"
#include "runtime/gpu_code.h"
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

// Any number of threads may run one at a time (cpu_run.h, gpu_run.h).
struct Executable {
  size_t kernel_count() const { return layout.names.size(); }

  ProgramLayout layout;
  // For a CPU.
  std::vector<std::shared_ptr<const Code>> codes = {};
  std::unique_ptr<WeightCache> weight_cache = nullptr;
  // For a GPU.
  std::unique_ptr<GpuCode> gpu_code = nullptr;
};

}  // namespace xlalite::runtime
