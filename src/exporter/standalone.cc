#include "exporter/standalone.h"

#include <utility>

#include "bridge/candidates.h"
#include "bridge/variables.h"
#include "ops/core/table.h"

namespace xlalite::exporter {
namespace {

using graph::Graph;
using graph::Node;

std::string reason_against(const Graph& graph, int id) {
  const Node& node = graph[id];
  if (node.op == "_Arg" || node.op == "_Retval" || ops::finds_sizes(node)) return "";
  if (ops::is_host_call(node)) return node.attribute<std::string>(ops::kHostReason);
  if (node.op == "Const") return bridge::is_copied(node) ? "" : "it is no number, or too large for a loop";
  if (node.op.ends_with("PartitionedCall") && node.functions.empty()) return "it calls a function that is not inlined";
  if (bridge::is_lowered_control(node)) return "only TensorFlow can run its loop or branch";
  return ops::refusal_of(graph, id);
}

struct Blockers {
  std::vector<std::string> causes;
  std::vector<std::string> innocent;  // They are named only if there is no cause.
};

// Another op is usually the reason why such a one is not compiled.
bool is_innocent(const Node& node) { return node.op == "Const" || bridge::is_lowered_control(node); }

Graph stripped(Graph graph, const std::string& scope, Blockers& blockers) {
  for (Node& node : graph.nodes) {
    node.name.insert(0, scope);
    if (node.op == "Assert") node.inputs.resize(1);
  }
  const std::vector<bool> runs = bridge::nodes_that_run(graph);
  for (int id = 0; id < graph.size(); ++id) {
    Node& node = graph.nodes[id];
    if (!runs[id]) continue;
    if (const std::string reason = reason_against(graph, id); !reason.empty())
      (is_innocent(node) ? blockers.innocent : blockers.causes)
          .push_back(text("{} ({}): {}", node.name, node.op, reason));
    for (size_t place = 0; std::shared_ptr<const Graph> & inner : node.functions)
      inner = std::make_shared<const Graph>(
          stripped(*inner, text("{}/{}", node.name, scope_of_function(node, place++)), blockers));
  }
  return graph;
}

}  // namespace

void make_standalone(Request& request) {
  Blockers blockers;
  Graph& function = request.function = stripped(std::move(request.function), "", blockers);
  if (!blockers.causes.empty()) throw NeedsTensorFlow(blockers.causes);
  if (!blockers.innocent.empty()) throw NeedsTensorFlow({blockers.innocent.front()});

  const std::vector<bool> runs = bridge::nodes_that_run(function);
  std::vector<bool> is_read(function.size());
  for (int id = 0; id < function.size(); ++id) {
    for (const graph::Port input : function[id].inputs) is_read[input.node] = is_read[input.node] || runs[id];
  }
  const std::set<int> written = bridge::written_arguments(function);
  const auto inputs = std::ssize(request.inputs);
  const std::vector<ir::Argument> weights = std::exchange(request.weights, {});
  for (int place = -1; const int id : border_of(function, "_Arg")) {
    Node& node = function.nodes[id];
    node.attributes["is_weight"] = ++place >= inputs && !written.contains(place);
    if (place < inputs) {
      node.outputs.at(0).shape = request.inputs[place].dims;
    } else if (!is_read[id]) {
      node = {.name = node.name, .op = "NoOp", .outputs = node.outputs};
    } else {
      const ir::Argument& weight = weights.at(place - inputs);
      if (weight.type == DType::kOpaque) throw InvalidInput("the model uses {}, which holds no numbers", node.name);
      node.attributes["index"] = inputs + std::ssize(request.weights);
      node.outputs.at(0).shape.emplace(weight.dims.begin(), weight.dims.end());
      request.weights.push_back(weight);
    }
  }
}

}  // namespace xlalite::exporter
