// The loops of one nest, in each of the ways in which threads can share them.
#pragma once

#include "schedule/vectorize.h"

namespace xlalite::gpu {

// A thread for each result, or for a few neighbouring ones. This sets the kernel's grid and body.
void schedule_by_threads(const schedule::FlatNest& nest, ir::Kernel& kernel);

// The same through a tile in shared memory, for a nest that reads across the rows that it writes. False for others.
bool schedule_transpose(const schedule::FlatNest& nest, ir::Kernel& kernel);

// What the kernel's team does of a nest for one point of the grid, whose axes are the nest's first.
ir::Block share_in_team(const schedule::FlatNest& nest, const ir::Kernel& kernel);

}  // namespace xlalite::gpu
