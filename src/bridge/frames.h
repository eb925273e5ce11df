// The loops of a graph whose While ops were lowered to Enter, Merge, Switch, NextIteration and Exit.
#pragma once

#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace xlalite::bridge {

// Whether the node is the op `name`, in its plain or its reference form.
inline bool is_op(const graph::Node& node, std::string_view name) {
  return node.op == name || (node.op.starts_with("Ref") && std::string_view(node.op).substr(3) == name);
}

struct Frames {
  explicit Frames(const graph::Graph& graph);

  // The frame that each node's results are in. Frame 0 is outside all loops.
  std::vector<int> of_results;
  std::vector<int> parent = {0};
};

// For each node, those that it depends on. A frame is a unit, since a back edge may carry any of its inputs to any of
// its results. So behind the nodes there is an entry for each frame, which depends on its Enters. Its Exits depend on
// it.
std::vector<std::vector<int>> sources_of(const graph::Graph& graph, const Frames& frames);

// The input of a loop's Merge that comes from the iteration before; -1 for any other node.
int back_edge_of(const graph::Graph& graph, int id);

}  // namespace xlalite::bridge
