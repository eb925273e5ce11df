// Adds prefetches for the loads of a nest that the hardware cannot foresee: those that jump from row to row of a large
// buffer. Here each run of 64 elements lies far from the next, so it also asks for the run that is 16 rows ahead.
//
//   for i < 32, j < 64
//     update 0 with q[j] * keys[512 * i + j]
// becomes
//   for i < 32, j < 64
//     update 0 with q[j] * keys[512 * i + j]
//     prefetch keys[512 * i + j + 8192] for reading
#pragma once

#include "schedule/flat_nest.h"

namespace xlalite::schedule {

// `grid` has the loops around the nest.
void add_prefetches(FlatNest& nest, int vector_axis, const ir::Indices& grid, const ir::Machine& machine);

}  // namespace xlalite::schedule
