// When each node is alive. Behind a Switch a tensor may be dead, and one dead input kills a whole cluster.
#pragma once

#include <vector>

#include "bridge/frames.h"

namespace xlalite::bridge {

// A number for each node. Nodes of one frame with equal numbers are alive in the same iterations of the same runs.
std::vector<int> liveness_predicates(const graph::Graph& graph, const Frames& frames);

}  // namespace xlalite::bridge
