// Ends loops early where data tells that the rest does not count (rewrite/skip_masked_keys.cc,
// rewrite/skip_unused_cache.cc).
#pragma once

#include "schedule/flat_nest.h"

namespace xlalite::schedule {

// Counts the iterations of `loop` that come before the condition fails for good. Returns nothing if the condition is
// not such a bound from data.
std::optional<ir::Index> live_count(const ir::Expr& condition, const ir::Index& loop);

// Ends the last loop at a bound from data, and adds a second loop that stores the constants that a `select` has beyond
// the bound. In a sum of products, the bound may be on any loop. Returns nothing unless all assignments have the same
// bound.
//
//   for j < 1024:  y[j] = select(holds(value(last[0]) - j), exp(x[j]), 0)
// becomes, with live = min(max(value(last[0]) + 1, 0), 1024) and both loops in vectors,
//   for j < live:         y[j] = exp(x[j])
//   for j < 1024 - live:  y[live + j] = 0
std::optional<ir::Block> schedule_live_part(const FlatNest& nest, const ir::Indices& grid, const ir::Machine& machine);

}  // namespace xlalite::schedule
