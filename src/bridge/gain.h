// Whether a cluster is worth its two ops.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace xlalite::bridge {

// Whether it is a host call, or a factorisation that is known to be too large for anything else.
bool runs_tensorflows_kernel(const graph::Graph& graph, int id);

// The cycles that compiling the nodes saves in each call, from their sizes in the graph. `members` ascend.
double estimated_gain(const graph::Graph& graph, const std::vector<int>& members);

}  // namespace xlalite::bridge
