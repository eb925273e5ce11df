// Register tiles for sums of products that plain loops compute, such as a convolution with few outputs or the gradient
// of a depthwise filter. One sum loads two vectors for each multiply-add, and waits for the last. A tile of sums
// shares those loads.
#pragma once

#include "schedule/flat_nest.h"

namespace xlalite::schedule {

// Unrolls up to two spatial loops into the body, and returns the parts of the nest: the whole tiles, and what is left
// over. Returns no parts if no sums would share a vector. With vectors along k, three sums here share each load of b:
//
//   for i < 6
//     reduce add into y[i]
//       for k < 512:  update 0 with term(a[512 * i + k], b[k])
// becomes, on a machine with 16 vector registers,
//   for i < 2
//     reduce add into y[3 * i], add into y[3 * i + 1], add into y[3 * i + 2]
//       for k < 512
//         update 0 with term(a[1536 * i + k], b[k])
//         update 1 with term(a[1536 * i + k + 512], b[k])
//         update 2 with term(a[1536 * i + k + 1024], b[k])
std::vector<FlatNest> sum_tiles_of(const FlatNest& nest, int vector_axis, int lanes, const ir::Machine& machine);

}  // namespace xlalite::schedule
