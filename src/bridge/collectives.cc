#include "bridge/collectives.h"

#include <algorithm>

#include "ops/core/table.h"

namespace xlalite::bridge {

bool is_collective(const graph::Node& node) {
  const ops::OpRule* rule = ops::rule_of(node);
  return rule != nullptr && rule->work == ops::Work::kCollective;
}

const graph::Node* collective_of(const graph::Graph& function) {
  const auto found = std::ranges::find_if(function.nodes, is_collective);
  return found == function.nodes.end() ? nullptr : &*found;
}

graph::Graph before_collective(graph::Graph function) {
  std::vector<graph::Node>& nodes = function.nodes;
  std::erase_if(nodes, [](const graph::Node& node) { return node.op == "_Retval"; });
  // Other ops that nothing waits for, such as writes, may stand behind it.
  const auto found = std::ranges::find_if(nodes, is_collective);
  const auto place = static_cast<int>(found - nodes.begin());
  const graph::Node collective = std::move(*found);
  nodes.erase(found);
  const auto renumber = [&](int& id) {
    ensure(id != place, "an op follows a collective in its cluster");
    if (id > place) --id;
  };
  for (graph::Node& node : nodes) {
    for (graph::Port& input : node.inputs) renumber(input.node);
    std::ranges::for_each(node.control_inputs, renumber);
  }
  for (int64_t index = 0; index < kCollectiveOperands; ++index) {
    std::string name = text("retval_{}", index);
    while (std::ranges::count(nodes, name, &graph::Node::name) > 0) name += "_";
    nodes.push_back({.name = name,
                     .op = "_Retval",
                     .inputs = {collective.inputs.at(index)},
                     .attributes = {{"index", index}, {"tensor", collective.name + ":0"}}});
  }
  return function;
}

}  // namespace xlalite::bridge
