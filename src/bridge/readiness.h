// When each node can run. Both analyses give a number for each node.
#pragma once

#include <vector>

#include "bridge/frames.h"

namespace xlalite::bridge {

// Nodes of one frame with equal numbers are alive in the same iterations of the same runs. Behind a Switch a tensor may
// be dead, and one dead input kills a whole cluster.
std::vector<int> liveness_predicates(const graph::Graph& graph, const Frames& frames);

// Nodes with equal numbers wait for the same things that may take any time: other devices, and ops that can block.
std::vector<int> waits_of(const graph::Graph& graph, const Frames& frames);

}  // namespace xlalite::bridge
