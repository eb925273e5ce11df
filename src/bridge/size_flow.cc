#include "bridge/size_flow.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "ops/core/assumptions.h"
#include "ops/core/table.h"

namespace xlalite::bridge {
namespace {

using graph::Port;
using ops::Work;

bool is_declared_small(const graph::ValueType& value) {
  return element_count(value).value_or(INT64_MAX) <= ir::kMostSizeElements;
}

}  // namespace

SizeFlow::SizeFlow(const graph::Graph& graph) : graph_(graph), from_shapes_(graph.size()), is_size_math_(graph.size()) {
  for (int id = 0; id < graph.size(); ++id) {
    const graph::Node& node = graph[id];
    const ops::OpRule* rule = ops::rule_of(node);
    if (rule == nullptr || ops::runs_as_step(node)) continue;
    if (rule->work == Work::kShapeOnly) {
      // A dump declares no shapes, and a large constant has no value.
      const bool has_few =
          node.attributes.contains("value") && node.attribute<Literal>("value").size() <= ir::kMostSizeElements;
      is_size_math_[id] = from_shapes_[id] = node.op != "Const" || has_few || is_declared_small(node.outputs.at(0));
      continue;
    }
    const auto is_from_shapes = [&](Port input) { return bool{from_shapes_[input.node]}; };
    const auto is_small_integer = [&](Port input) {
      return is_from_shapes(input) ||
             (is_integer(graph[input].type) && (is_size_math_[input.node] || is_declared_small(graph[input])));
    };
    const bool is_size_math = rule->work > Work::kData;
    // A range or a fill whose length is open may be of any length.
    const bool stays_small = std::ranges::all_of(node.outputs, [&](const graph::ValueType& output) {
      return is_declared_small(output) || (is_size_math && !element_count(output));
    });
    from_shapes_[id] = stays_small && std::ranges::all_of(node.inputs, is_from_shapes);
    is_size_math_[id] =
        from_shapes_[id] || (is_size_math && stays_small && std::ranges::all_of(node.inputs, is_small_integer));
  }
}

std::vector<std::pair<int, int>> SizeFlow::edges_to_cut(const std::vector<bool>& nodes) const {
  std::vector<std::pair<int, int>> edges;
  std::vector<bool> sets_a_size(graph_.size());
  for (int id = graph_.size() - 1; id >= 0; --id) {
    const graph::Node& node = graph_[id];
    const ops::OpRule* rule = ops::rule_of(node);
    if (!nodes[id] || rule == nullptr || rule->work == Work::kShapeOnly) continue;
    for (int place = 0; place < std::ssize(node.inputs); ++place) {
      const size_t count = node.inputs.size();
      if (!sets_a_size[id] && !rule->sizes.contains(place, count) && !rule->constants.contains(place, count)) continue;
      const int from = node.inputs[place].node;
      if (is_size_math_[from]) {
        sets_a_size[from] = true;
      } else if (nodes[from] && !ops::runs_as_step(graph_[from])) {
        edges.emplace_back(from, id);
      }
    }
  }
  return edges;
}

std::vector<Port> SizeFlow::constant_inputs(const std::vector<int>& members) const {
  std::set<Port> inputs;
  std::set<int> deciders;
  for (const int id : std::views::reverse(members)) {
    const graph::Node& node = graph_[id];
    const ops::OpRule* rule = ops::rule_of(node);
    if (rule->work == Work::kShapeOnly || ops::runs_as_step(node)) continue;
    for (int place = 0; place < std::ssize(node.inputs); ++place) {
      if (!deciders.contains(id) && !rule->constants.contains(place, node.inputs.size())) continue;
      if (std::ranges::binary_search(members, node.inputs[place].node)) {
        deciders.insert(node.inputs[place].node);
      } else {
        inputs.insert(node.inputs[place]);
      }
    }
  }
  return {inputs.begin(), inputs.end()};
}

}  // namespace xlalite::bridge
