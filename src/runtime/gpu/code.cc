#include "runtime/gpu/code.h"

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

// All work of a GPU is on one stream, so no later call can overtake the upload.
void* GpuCode::literal_on(const Gpu& device, const ir::Plan& plan, int buffer) const {
  std::call_once(has_literals_, [&] {
    std::vector<char> bytes;
    std::map<int, size_t> offsets;
    for (const ir::Launch& launch : plan.launches) {
      for (const int id : launch.buffers) {
        const std::shared_ptr<const Literal>& literal = plan.buffers[id].literal;
        if (!literal || !offsets.try_emplace(id, bytes.size()).second) continue;
        bytes.insert(bytes.end(), literal->bytes().begin(), literal->bytes().end());
        bytes.resize(aligned(bytes.size()));
      }
    }
    literals_ = device.allocate(bytes.size());
    device.stream.upload(literals_.get(), std::move(bytes));
    literal_offsets_ = std::move(offsets);
  });
  return literals_.get() + literal_offsets_.at(buffer);
}

}  // namespace xlalite::runtime
