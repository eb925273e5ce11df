// The gradient of a broadcast, for a program that does not know which of its sizes are 1.
//
//   axes = BroadcastGradientArgs(shape, other);  Sum(dy, axes)   becomes   Sum(dy, shape, other) {_sums_to_shape}
#pragma once

#include "graph/graph.h"

namespace xlalite::ops {

// On a Sum whose further inputs are those two shapes. They cover the first axes of `dy`: a product's cover only its
// batch.
inline constexpr char kSumsToShape[] = "_sums_to_shape";

// In the functions of its nodes too.
graph::Graph with_sums_to_shapes(graph::Graph function);

}  // namespace xlalite::ops
