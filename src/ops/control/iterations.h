// Works out how often a loop runs, from conditions such as `i < n` on counters that go up by 1.
#pragma once

#include "ops/control/list_values.h"

namespace xlalite::ops {

// Gives a capacity to each list that gets one item in each iteration, if a counter bounds the loop. The lists of a
// gradient are such, and TensorFlow gives them a greatest length only if the loop has `maximum_iterations`.
void bound_lists_of(const graph::Node& loop, const std::vector<bool>& changes, Values& inputs, Lowering& lowering);

struct Iterations {
  Index count;
  std::vector<int64_t> counters;  // The places of the loop's values that start at 0, and so end as that count.
};

// Gives nothing unless only counters end the loop, and their starts and limits follow from constants and shapes.
std::optional<Iterations> iterations_of(const graph::Node& loop, const std::vector<bool>& changes, const Values& inputs,
                                        Lowering& lowering);

}  // namespace xlalite::ops
