// The kernels of a plan as code for a GPU, with all that a launch needs and no call changes.
#pragma once

#include <optional>

#include "gpu/nvrtc.h"
#include "plan/plan.h"
#include "runtime/cuda_driver.h"

namespace xlalite::runtime {

class DeviceCode {
 public:
  // Launches that are one CUDA kernel.
  struct Batch {
    size_t first;
    size_t count;
    void* function;
  };

  // `names` has the content of each launch. A target with no context loads nothing, and gets no batches.
  DeviceCode(gpu::Binary binary, const passes::Plan& plan, std::span<const Hash> names, const gpu::Target& target);

  const gpu::Binary& binary() const { return binary_; }
  const std::vector<Batch>& batches() const { return batches_; }
  const ir::Index& scratch_per_block(size_t launch) const { return scratch_per_block_[launch]; }

 private:
  gpu::Binary binary_;
  std::optional<gpu::Module> module_;
  std::vector<Batch> batches_;
  ir::Indices scratch_per_block_;
};

}  // namespace xlalite::runtime
