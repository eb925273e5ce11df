#include "plan/moving_sizes.h"

#include <algorithm>

namespace xlalite::plan {

using namespace ir;

void mark_resized(Launch& launch, const Indices& symbols) {
  const auto moves = [&](const Index& size) { return uses_any(size, symbols); };
  launch.is_resized =
      moves(launch.work) || moves(launch.tasks) || std::ranges::any_of(launch.kernel.scratch_bytes, moves);
}

void reserve_headroom(Plan& plan, const Indices& symbols) {
  Indices& sizes = plan.moving.sizes = symbols;  // These come first, so that no product of them overflows.
  const auto reserve = [&](Indices& all_bytes) {
    for (Index& bytes : all_bytes) {
      if (!uses_any(bytes, symbols)) continue;
      if (std::ranges::count(sizes, bytes) == 0) sizes.push_back(bytes);
      bytes = MovingSizes::with_headroom(bytes);
    }
  };
  std::ranges::for_each(plan.slots, reserve);
  for (Launch& launch : plan.launches) reserve(launch.kernel.scratch_bytes);
  std::ranges::copy_if(plan.size_limits, std::back_inserter(plan.moving.limits),
                       [&](const Index& limit) { return uses_any(limit, symbols); });
}

}  // namespace xlalite::plan
