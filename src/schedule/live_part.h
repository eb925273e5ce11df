// Loops that end early, where data tells that the rest does not count (rewrite/skip_masked_keys.cc,
// rewrite/skip_unused_cache.cc).
#pragma once

#include "schedule/flat_nest.h"

namespace xlalite::schedule {

// How many iterations of `loop` come before the condition fails for good. Nothing unless it is such a bound from data.
std::optional<ir::Index> live_count(const ir::Expr& condition, const ir::Index& loop);

// Nothing unless all assignments have the same bound on the last loop. That loop then ends at the bound, and a second
// one stores the constants that a `select` has beyond it. In a sum of products, the bound may be on any loop.
std::optional<ir::Block> schedule_live_part(const FlatNest& nest, const ir::Indices& grid, const ir::Machine& machine);

}  // namespace xlalite::schedule
