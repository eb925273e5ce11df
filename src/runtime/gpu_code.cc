#include "runtime/gpu_code.h"

#include "ir/gpu_geometry.h"

namespace xlalite::runtime {

DeviceCode::DeviceCode(gpu::Binary binary, const passes::Plan& plan, std::span<const Hash> names,
                       const gpu::Target& target)
    : binary_(std::move(binary)) {
  if (target.context == nullptr || plan.launches.empty()) return;
  const gpu::Module& module = module_.emplace(binary_.bytes, target.context);
  for (size_t first = 0; first < plan.launches.size(); first += batches_.back().count) {
    const size_t count = gpu::batch_at(plan, first).size();
    batches_.push_back({first, count, module.function(gpu::entry_name(names, first, count))});
  }
  for (const passes::Launch& launch : plan.launches)
    scratch_per_block_.push_back(gpu::scratch_offsets(launch.kernel).back() * gpu::teams_per_block(launch.kernel));
}

}  // namespace xlalite::runtime
