// Turns one loop nest into statements: merges its loops, picks the vector axis, and splits borders from interiors.
#pragma once

#include <optional>
#include <vector>

#include "ir/loop.h"
#include "ir/machine.h"

namespace xlalite::schedule {

// Stores `value` in each iteration, or with `fold`, its fold over the reduced loops.
struct Assignment {
  ir::Place target;
  ir::Expr value;
  std::optional<ir::Op> fold;
};

struct FlatNest {
  ir::Indices axes;
  int spatial = 0;  // The axes after these are reduced.
  std::vector<Assignment> assignments;
  std::vector<ir::Prefetch> prefetches = {};  // Those that the vector loop walks along are kept.
};

std::vector<ir::Expr> values_of(const FlatNest& nest);

// `grid` has the loops around the nest.
ir::Block vectorize(FlatNest nest, const ir::Indices& grid, const ir::Machine& machine);
// The same loops, with vectors along the last one.
ir::Block vectorize_last(FlatNest nest, const ir::Indices& grid, const ir::Machine& machine, int most_unrolled);

}  // namespace xlalite::schedule
