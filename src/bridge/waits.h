// What each node has to wait for that may take any time: other devices, and ops that can block.
#pragma once

#include <vector>

#include "bridge/frames.h"

namespace xlalite::bridge {

// A number for each node. Nodes with equal numbers wait for the same things.
std::vector<int> waits_of(const graph::Graph& graph, const Frames& frames);

}  // namespace xlalite::bridge
