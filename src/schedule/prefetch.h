// The prefetches for the loads of a nest that hardware does not foresee.
#pragma once

#include "schedule/flat_nest.h"

namespace xlalite::schedule {

// `grid` has the loops around the nest.
void add_prefetches(FlatNest& nest, int vector_axis, const ir::Indices& grid, const ir::Machine& machine);

}  // namespace xlalite::schedule
