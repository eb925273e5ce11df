#include "exporter/standalone.h"

#include <utility>

#include "bridge/candidates.h"
#include "bridge/variables.h"
#include "exporter/stand_ins.h"
#include "ops/core/table.h"

namespace xlalite::exporter {
namespace {

using graph::Graph;
using graph::Node;

std::string reason_against(const Graph& graph, int id) {
  const Node& node = graph[id];
  if (node.op == "_Arg" || node.op == "_Retval" || node.op == ServedOps::kOp || ops::finds_sizes(node)) return "";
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

void strip(Graph& graph, const std::string& scope) {
  for (Node& node : graph.nodes) {
    node.name.insert(0, scope);
    if (node.op == "Assert") node.inputs.resize(1);
    size_t place = 0;
    edit_functions(node,
                   [&](Graph& inner) { strip(inner, text("{}/{}", node.name, scope_of_function(node, place++))); });
  }
}

// A node whose strings have become integers has lost that mark.
void mark_ops_that_find_sizes(Graph& graph) {
  for (int id = 0; id < graph.size(); ++id) {
    if (ops::refusal_of(graph, id) == ops::kFindsSizes)
      graph.nodes[id].attributes[ops::kHostReason] = std::string(ops::kFindsSizes);
    edit_functions(graph.nodes[id], mark_ops_that_find_sizes);
  }
}

void add_blockers(const Graph& graph, Blockers& blockers) {
  const std::vector<bool> runs = bridge::nodes_that_run(graph);
  for (int id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!runs[id]) continue;
    if (const std::string reason = reason_against(graph, id); !reason.empty())
      (is_innocent(node) ? blockers.innocent : blockers.causes)
          .push_back(text("{} ({}): {}", node.name, node.op, reason));
    for (const auto& inner : node.functions) add_blockers(*inner, blockers);
  }
}

void require_no_blockers(const Graph& function) {
  Blockers blockers;
  add_blockers(function, blockers);
  if (!blockers.causes.empty()) throw NeedsTensorFlow(blockers.causes);
  if (!blockers.innocent.empty()) throw NeedsTensorFlow({blockers.innocent.front()});
}

// Variables may share a name, and an application tells them apart by it.
void add_to_state(model::StateVariable variable, std::set<std::string>& names,
                  std::vector<model::StateVariable>& state) {
  drop_outer_calls(variable.name);
  const std::string stem = variable.name;
  for (int number = 1; !names.insert(variable.name).second; ++number) variable.name = text("{}_{}", stem, number);
  state.push_back(std::move(variable));
}

}  // namespace

void drop_outer_calls(std::string& message) {
  for (size_t end = 0;
       (end = message.find('/')) != std::string::npos && message.substr(0, end).ends_with("PartitionedCall");)
    message.erase(0, end + 1);
}

Standalone make_standalone(Request& request) {
  Standalone standalone;
  Graph& function = request.function;
  strip(function, "");
  serve_lookups(function, request.tables, standalone.served);
  use_stand_ins(function, request.strings, standalone.served);
  standalone.streams = give_random_ops_variables(function, standalone.served);
  mark_ops_that_find_sizes(function);
  require_no_blockers(function);
  for (model::ServedOp& op : standalone.served.all) drop_outer_calls(op.name);

  std::vector<model::StateVariable> variables;
  request.weight_names.resize(request.weights.size());
  for (const std::string& name : request.weight_names) variables.push_back({name.empty() ? "variable" : name});
  for (const auto& [name, start, has_seeds] : standalone.streams) {
    request.weights.push_back({start.type(), start.dims(), start.bytes().data()});
    variables.push_back({.name = name, .needs_seeds = !has_seeds});
  }

  std::set<std::string> names;
  const std::vector<bool> runs = bridge::nodes_that_run(function);
  std::vector<bool> is_read(function.size());
  for (int id = 0; id < function.size(); ++id) {
    // An argument is there from the start, and one that nothing reads is about to go.
    std::erase_if(function.nodes[id].control_inputs, [&](int from) { return function[from].op == "_Arg"; });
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
      if (weight.type == DType::kOpaque)
        throw InvalidInput("the model uses {}, which is no tensor, variable or table that an export can hold",
                           node.name);
      variables[place - inputs].weight = static_cast<int>(request.weights.size());
      if (written.contains(place)) add_to_state(variables[place - inputs], names, standalone.state);
      node.attributes["index"] = inputs + std::ssize(request.weights);
      node.outputs.at(0).shape.emplace(weight.dims.begin(), weight.dims.end());
      request.weights.push_back(weight);
    }
  }
  return standalone;
}

}  // namespace xlalite::exporter
