// Turns one loop nest into statements of the loop IR. It merges loops, picks the vector axis by cost, and splits the
// vector loop into an interior with no tests and a masked loop for the borders.
//
//   y = map [i < 1002] let inside = and(holds(i - 1), holds(1000 - i)) in select(inside, x[i - 1] if(inside), 0)
// becomes
//   for i < 1002 by 1 x 8 lanes in [1, 1001)
//     y[i] = x[i - 1]
//   for i < 1002 by 8 masked lanes
//     y[i] = let inside = ... in select(inside, x[i - 1] if(inside), 0)
#pragma once

#include "schedule/flat_nest.h"

namespace xlalite::schedule {

// `grid` has the loops around the nest.
ir::Block vectorize(FlatNest nest, const ir::Indices& grid, const ir::Machine& machine);
// Keeps the nest's loops as they are, and puts the vectors along the last one.
ir::Block vectorize_last(FlatNest nest, const ir::Indices& grid, const ir::Machine& machine, int most_unrolled);

}  // namespace xlalite::schedule
