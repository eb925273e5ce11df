// How often a loop can run at most.
#pragma once

#include "ops/core/list_values.h"

namespace xlalite::ops {

// A gradient's lists get one item in each iteration, and have no greatest length unless the loop has
// `maximum_iterations`. Where a counter bounds the loop instead, this gives them a capacity.
void bound_lists_of(const graph::Node& loop, const std::vector<bool>& changes, Values& inputs, Lowering& lowering);

}  // namespace xlalite::ops
