// The kernels of a plan as code for a GPU, with all that a launch needs and no call changes.
#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "ir/plan.h"
#include "runtime/gpu/device.h"

namespace xlalite::runtime {

class GpuCode {
 public:
  // Launches that are one CUDA kernel.
  struct Batch {
    size_t first;
    size_t count;
    void* function;
  };

  // `names` has the content of each launch. A target with no context loads nothing, and gets no batches.
  GpuCode(cuda::Binary binary, const ir::Plan& plan, std::span<const Hash> names, const cuda::Target& target);

  const cuda::Binary& binary() const { return binary_; }
  const std::vector<Batch>& batches() const { return batches_; }
  const ir::Index& scratch_per_block(size_t launch) const { return scratch_per_block_[launch]; }
  // Where the kernels find a buffer that holds a literal. The first call uploads them all.
  void* literal_on(const Gpu& device, const ir::Plan& plan, int buffer) const;

 private:
  cuda::Binary binary_;
  std::optional<cuda::Module> module_;
  std::vector<Batch> batches_;
  ir::Indices scratch_per_block_;
  mutable std::once_flag has_literals_;
  mutable Memory literals_;
  mutable std::map<int, size_t> literal_offsets_;  // By buffer.
};

}  // namespace xlalite::runtime
