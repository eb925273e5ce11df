// Rewrites the gradient of a broadcast for the general program, which cannot know which sizes are 1, and so cannot know
// the axes to sum over.
//
//   axes = BroadcastGradientArgs(shape, other);  Sum(dy, axes)
// becomes
//   Sum(dy, shape, other) {_sums_to_shape}
#pragma once

#include "graph/graph.h"

namespace xlalite::ops {

// Marks a Sum whose further inputs are those two shapes. They describe the first axes of `dy`, which for a batched
// product are only the batch axes.
inline constexpr char kSumsToShape[] = "_sums_to_shape";

// Also rewrites the functions of loops and branches.
graph::Graph with_sums_to_shapes(graph::Graph function);

}  // namespace xlalite::ops
