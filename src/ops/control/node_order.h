// Chooses the order in which the nodes of a function are lowered.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace xlalite::ops {

// Tells whether the node may end the current assignment. All tensors that later nodes need are then stored.
bool begins_a_statement(const graph::Node& node);

// Returns the nodes in an order that the graph allows. Only what a statement waits for comes before it, so that as
// little as possible is stored.
std::vector<int> order_of(const graph::Graph& function);

}  // namespace xlalite::ops
