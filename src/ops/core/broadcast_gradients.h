// The gradient of a broadcast, for a program that does not know which of its sizes are 1.
//
//   axes = BroadcastGradientArgs(shape, other);  Sum(dy, axes)   becomes   Sum(dy, shape) {_sums_to_shape}
#pragma once

#include "graph/graph.h"

namespace xlalite::ops {

// On a Sum whose second input is the shape of its result, less any leading sizes of 1.
inline constexpr char kSumsToShape[] = "_sums_to_shape";

// In the functions of its nodes too.
graph::Graph with_sums_to_shapes(graph::Graph function);

}  // namespace xlalite::ops
