// From the tensor IR to launches of kernels for a GPU (ir/gpu_geometry.h), and from those to CUDA C++.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "ir/plan.h"
#include "schedule/schedule.h"

namespace xlalite::gpu {

// Which threads work together on a fusion.
struct Teams {
  int depth = 0;  // The outer axes, of which each point is a task.
  int size = 1;
};

// The tensors that one nest computes for a later one, and for nothing else.
std::vector<ir::Tensor> kept_on_chip(const schedule::Fusion& fusion);

// Nothing if the nests cannot be one kernel.
std::optional<Teams> teams_for(const schedule::Fusion& fusion);

// For the stitcher. Time counts in bytes that the memory could have moved.
std::optional<schedule::Estimate> estimate(std::vector<schedule::Stage>& stages, const schedule::Members& members);

// The loops of one nest, with a thread for each result or for a few neighbouring ones. This sets the kernel's
// grid and body.
void schedule_by_threads(const schedule::FlatNest& nest, ir::Kernel& kernel);

// The same through a tile in shared memory, for a nest that reads across the rows that it writes. False for others.
bool schedule_transpose(const schedule::FlatNest& nest, ir::Kernel& kernel);

// What the kernel's team does of a nest for one point of the grid, whose axes are the nest's first.
ir::Block share_in_team(const schedule::FlatNest& nest, const ir::Kernel& kernel);

// Throws Unsupported for a scan or a scatter.
schedule::Scheduled schedule(const schedule::Fusion& fusion);

// The text holds numbers and names of our own, and nothing of the user's. `names` has the content of each launch's
// kernel. Equal ones are written once.
std::string emit(const ir::Plan& plan, std::span<const Hash> names);

}  // namespace xlalite::gpu
