// Which threads work together on a fusion of tensors, and what that costs.
#pragma once

#include <optional>

#include "schedule/stitch.h"

namespace xlalite::gpu {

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

}  // namespace xlalite::gpu
