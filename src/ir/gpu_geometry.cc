#include "ir/gpu_geometry.h"

namespace xlalite::ir {

Indices scratch_offsets(const Kernel& kernel) {
  Indices offsets = {0};
  for (const Index& bytes : kernel.scratch_bytes)
    offsets.push_back(offsets.back() + ceil_div(bytes, kWidestAccess) * kWidestAccess);
  return offsets;
}

std::span<const Launch> batch_at(const Plan& plan, size_t first) {
  size_t end = first + 1;
  while (end < plan.launches.size() && plan.launches[end].joins_previous) ++end;
  return std::span(plan.launches).subspan(first, end - first);
}

std::string entry_name(std::span<const Hash> names, size_t first, size_t count) {
  return text("xlalite_{}", Hash::of(names.subspan(first, count)));
}

}  // namespace xlalite::ir
