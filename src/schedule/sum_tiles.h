// Register tiles for sums of products that plain loops compute, such as a convolution with few outputs or the gradient
// of a depthwise filter. One sum loads two vectors for each multiply-add, and waits for the last. A tile of sums
// shares those loads.
#pragma once

#include "schedule/flat_nest.h"

namespace xlalite::schedule {

// The parts of the nest, each with some spatial loops unrolled into its body. Empty if no sums would share a vector.
std::vector<FlatNest> sum_tiles_of(const FlatNest& nest, int vector_axis, int lanes, const ir::Machine& machine);

}  // namespace xlalite::schedule
