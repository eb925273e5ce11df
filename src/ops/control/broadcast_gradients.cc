#include "ops/control/broadcast_gradients.h"

namespace xlalite::ops {

graph::Graph with_sums_to_shapes(graph::Graph function) {
  // The new result keeps the axes that it sums, which a reshape does not notice.
  std::vector<bool> is_only_reshaped(function.size(), true);
  for (const graph::Node& node : function.nodes) {
    for (size_t place = 0; const graph::Port input : node.inputs) {
      if (place++ > 0 || node.op != "Reshape") is_only_reshaped[input.node] = false;
    }
  }
  std::vector<bool> is_read(function.size());
  for (int id = function.size() - 1; id >= 0; --id) {
    graph::Node& node = function.nodes[id];
    for (auto& inner : node.functions) inner = std::make_shared<const graph::Graph>(with_sums_to_shapes(*inner));
    if (node.op == "BroadcastGradientArgs" && !is_read[id]) {
      node = {.name = node.name, .op = "NoOp", .control_inputs = node.control_inputs};
    } else if (node.op == "Sum" && function[node.inputs.at(1).node].op == "BroadcastGradientArgs" &&
               (node.attribute<bool>("keep_dims", false) || is_only_reshaped[id])) {
      const auto [source, side] = node.inputs[1];
      node.inputs = {node.inputs[0], function[source].inputs.at(side), function[source].inputs.at(1 - side)};
      node.attributes[kSumsToShape] = true;
    }
    for (const graph::Port input : node.inputs) is_read[input.node] = true;
  }
  return function;
}

}  // namespace xlalite::ops
