// Turns one loop nest into statements: merges its loops, picks the vector axis, and splits borders from interiors.
#pragma once

#include "schedule/flat_nest.h"

namespace xlalite::schedule {

// `grid` has the loops around the nest.
ir::Block vectorize(FlatNest nest, const ir::Indices& grid, const ir::Machine& machine);
// The same loops, with vectors along the last one.
ir::Block vectorize_last(FlatNest nest, const ir::Indices& grid, const ir::Machine& machine, int most_unrolled);

}  // namespace xlalite::schedule
