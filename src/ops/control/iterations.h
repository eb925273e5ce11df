// How often a loop runs, where counters tell.
#pragma once

#include "ops/control/list_values.h"

namespace xlalite::ops {

// A gradient's lists get one item in each iteration, and have no greatest length unless the loop has
// `maximum_iterations`. Where a counter bounds the loop instead, this gives them a capacity.
void bound_lists_of(const graph::Node& loop, const std::vector<bool>& changes, Values& inputs, Lowering& lowering);

struct Iterations {
  Index count;
  std::vector<int64_t> counters;  // The places of the values that end as that count.
};

// Nothing unless only counters end the loop, and their starts and limits follow from constants and shapes.
std::optional<Iterations> iterations_of(const graph::Node& loop, const std::vector<bool>& changes, const Values& inputs,
                                        Lowering& lowering);

}  // namespace xlalite::ops
