#include "runtime/gpu_code.h"

#include "ir/gpu_geometry.h"

namespace xlalite::runtime {

GpuCode::GpuCode(cuda::Binary binary, const ir::Plan& plan, std::span<const Hash> names, const cuda::Target& target)
    : binary_(std::move(binary)) {
  if (target.context == nullptr || plan.launches.empty()) return;
  const cuda::Module& module = module_.emplace(binary_.bytes, target.context);
  for (size_t first = 0; first < plan.launches.size(); first += batches_.back().count) {
    const size_t count = ir::batch_at(plan, first).size();
    batches_.push_back({first, count, module.function(ir::entry_name(names, first, count))});
  }
  for (const ir::Launch& launch : plan.launches)
    scratch_per_block_.push_back(ir::scratch_offsets(launch.kernel).back() * ir::teams_per_block(launch.kernel));
}

}  // namespace xlalite::runtime
