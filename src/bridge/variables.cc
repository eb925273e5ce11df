#include "bridge/variables.h"

#include <algorithm>

#include "bridge/frames.h"
#include "ops/core/effects.h"
#include "ops/core/host_calls.h"
#include "ops/core/table.h"

namespace xlalite::bridge {
namespace {

using graph::Graph;
using graph::Node;
using graph::Port;

bool is_handle(const graph::ValueType& value) { return value.kind == graph::ValueType::Kind::kHandle; }
int index_of(const Node& argument) { return static_cast<int>(argument.attribute<int64_t>("index")); }

// Its handles are those of tables or of writers.
bool takes_no_variable(const Node& node) { return ops::host_kernel_of(node) == ops::HostKernel::kEffects; }

std::set<int> written_inputs(const Graph& graph, const Node& node) {
  std::set<int> places;
  for (const auto& function : node.functions) {
    for (const int argument : written_arguments(*function)) places.insert(first_passed_input(node) + argument);
  }
  if (!node.functions.empty() || !ops::effects_of(node.op).has_any(ops::kWritesVariables)) return places;
  for (int place = 0; place < std::ssize(node.inputs); ++place) {
    if (is_handle(graph[node.inputs[place]])) places.insert(place);
  }
  return places;
}

std::set<Port> written_handles(const Graph& graph) {
  std::set<Port> handles;
  for (const Node& node : graph.nodes) {
    for (const int place : written_inputs(graph, node)) handles.insert(origin_of(graph, node.inputs.at(place)));
  }
  return handles;
}

bool is_invariant(const Graph& body, const Node& result) {
  const Node& source = body[origin_of(body, result.inputs.at(0)).node];
  return source.op == "_Arg" && index_of(source) == index_of(result);
}

// The places of the lists that start empty, and get the same item in each iteration.
std::vector<int> lists_of_one_value(const Graph& graph, const Node& loop) {
  const Graph body = with_weights(*loop.functions[1], invariants_of(*loop.functions[1]));
  const std::set<Port> unchanged = weights_of(body);
  std::vector<int> places;
  for (const int id : border_of(body, "_Retval")) {
    const Node& push = body[origin_of(body, body[id].inputs.at(0)).node];
    if (push.op == "TensorListPushBack" && unchanged.contains(push.inputs.at(1)) &&
        graph[origin_of(graph, loop.inputs.at(index_of(body[id]))).node].op == "EmptyTensorList")
      places.push_back(index_of(body[id]));
  }
  return places;
}

using Follows = bool (*)(const Node& node);

bool any_op(const Node& /*node*/) { return true; }

// No flag goes through a product, a random op or the choice of a token.
bool may_pass_a_flag(const Node& node) {
  const ops::OpRule* rule = ops::rule_for(node.op);
  return (rule == nullptr || rule->work != ops::Work::kHeavy) && !ops::effects_of(node.op).has_any(ops::kPicks);
}

// Adds the places of the arguments that the nodes depend on.
void add_arguments_behind(const Graph& function, std::vector<int> nodes, Follows follows, std::vector<bool>& seen,
                          std::set<int>& places) {
  while (!nodes.empty()) {
    const int id = nodes.back();
    nodes.pop_back();
    if (seen[id] || !follows(function[id])) continue;
    seen[id] = true;
    if (function[id].op == "_Arg") places.insert(index_of(function[id]));
    for (const Port input : function[id].inputs) {
      if (!is_handle(function[input]) || !takes_no_variable(function[id])) nodes.push_back(input.node);
    }
  }
}

// The places of the loop's values that a node of its condition depends on, in this iteration or in a later one.
std::set<int> deciders_of(const Node& loop, int test, Follows follows) {
  const Graph& body = *loop.functions[1];
  const std::vector<int> results = border_of(body, "_Retval");
  std::set<int> deciders;
  std::vector<bool> seen(loop.functions[0]->size());
  add_arguments_behind(*loop.functions[0], {test}, follows, seen, deciders);
  seen.assign(body.size(), false);
  for (size_t before = 0; before != deciders.size();) {
    before = deciders.size();
    std::vector<int> nodes;
    for (const int place : deciders) nodes.push_back(results.at(place));
    add_arguments_behind(body, nodes, follows, seen, deciders);
  }
  return deciders;
}

// The tests that must all hold. AutoGraph writes `a and b` as a branch on `a`.
std::set<int> conjuncts_of(const Graph& condition, int result) {
  std::set<int> tests;
  for (std::vector<int> open = {result}; !open.empty();) {
    const int id = open.back();
    open.pop_back();
    if (!tests.insert(id).second) continue;
    const Node& node = condition[id];
    if (node.op == "_Retval" || node.op == "Identity" || node.op == "LogicalAnd") {
      for (const Port input : node.inputs) open.push_back(input.node);
    } else if (node.op.ends_with("If") && node.functions.size() == 2 &&
               std::ranges::all_of(node.functions[1]->nodes, [](const Node& inner) {
                 return inner.op == "_Arg" || inner.op == "_Retval" || inner.op == "Identity" || inner.op == "Const";
               })) {
      open.push_back(node.inputs.at(0).node);
    }
  }
  return tests;
}

}  // namespace

Port origin_of(const Graph& graph, Port port) {
  for (;;) {
    const Node& node = graph[port.node];
    if (is_loop(node)) {
      const Graph& body = *node.functions[1];
      if (!is_invariant(body, body[border_of(body, "_Retval").at(port.index)])) return port;
      port = node.inputs.at(port.index);
    } else if (node.op == "Identity" || is_op(node, "Enter") || is_op(node, "Switch")) {
      port = node.inputs.at(0);
    } else {
      return port;
    }
  }
}

std::vector<bool> invariants_of(const Graph& body) {
  std::vector<bool> invariants;
  for (const int id : border_of(body, "_Retval")) invariants.push_back(is_invariant(body, body[id]));
  return invariants;
}

std::set<int> written_arguments(const Graph& function) {
  std::set<int> places;
  for (const Port handle : written_handles(function)) {
    if (function[handle.node].op == "_Arg") places.insert(index_of(function[handle.node]));
  }
  return places;
}

std::set<int> sparsely_used_arguments(const Graph& function, Certainty certainty) {
  std::set<int> places;
  const auto add = [&](Port input) {
    const Node& origin = function[origin_of(function, input).node];
    if (is_handle(function[input]) && origin.op == "_Arg") places.insert(index_of(origin));
  };
  for (const Node& node : function.nodes) {
    if (const ops::OpRule* rule = ops::rule_of(node); rule != nullptr && rule->is_sparse)
      std::ranges::for_each(node.inputs, add);
    for (const auto& inner : node.functions) {
      const bool always_runs = is_loop(node) ? inner == node.functions[0] : first_passed_input(node) == 0;
      if (!always_runs && certainty == Certainty::kAlways) continue;
      for (const int argument : sparsely_used_arguments(*inner, certainty))
        add(node.inputs.at(first_passed_input(node) + argument));
    }
  }
  return places;
}

Graph with_weights(Graph function, const std::vector<bool>& weights) {
  for (size_t place = 0; const int id : border_of(function, "_Arg"))
    function.nodes[id].attributes["is_weight"] = bool{weights.at(place++)};
  return function;
}

std::set<Port> weights_of(const Graph& graph) {
  const std::set<Port> written = written_handles(graph);
  std::set<Port> weights;
  for (int id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    for (const int place : is_loop(node) ? lists_of_one_value(graph, node) : std::vector<int>())
      weights.insert({id, place});
    for (Port port{id, 0}; port.index < std::ssize(node.outputs); ++port.index) {
      const bool is_passed_on = node.op == "Identity" || is_loop(node) || is_handle(graph[port]);
      const Port origin =
          node.op == "ReadVariableOp" ? node.inputs.at(0) : (is_passed_on ? origin_of(graph, port) : port);
      const bool is_weight = origin != port
                                 ? weights.contains(origin)
                                 : node.attribute<bool>("is_weight", node.op == "Const" || is_handle(graph[port]));
      if (is_weight && !written.contains(port)) weights.insert(port);
    }
  }
  return weights;
}

bool is_counted_loop(const Graph& graph, const Node& loop) {
  const Graph& body = *loop.functions[1];
  const std::vector<int> results = border_of(body, "_Retval");
  const std::vector<bool> invariants = invariants_of(body);
  const auto is_constant = [&](Port input) {
    const Node& source = body[origin_of(body, input).node];
    return source.op == "Const" || (source.op == "_Arg" && invariants.at(index_of(source)) &&
                                    graph[origin_of(graph, loop.inputs.at(index_of(source))).node].op == "Const");
  };
  const auto counts_or_stays = [&](int place) {
    const Node& update = body[origin_of(body, body[results.at(place)].inputs.at(0)).node];
    const bool counts = update.op == "AddV2" && is_integer(update.outputs.at(0).type) &&
                        std::ranges::any_of(update.inputs, is_constant) &&
                        std::ranges::any_of(update.inputs, [&](Port input) {
                          return body[input.node].op == "_Arg" && index_of(body[input.node]) == place;
                        });
    return counts || (invariants.at(place) && !is_handle(loop.outputs.at(place)));
  };
  return std::ranges::all_of(deciders_of(loop, border_of(*loop.functions[0], "_Retval").at(0), any_op),
                             counts_or_stays);
}

bool polls_a_variable(const Node& loop) {
  const Graph& condition = *loop.functions[0];
  const int result = border_of(condition, "_Retval").at(0);
  const auto has_variable = [&](const std::set<int>& places) {
    return std::ranges::any_of(places, [&](int place) { return is_handle(loop.outputs.at(place)); });
  };
  if (!has_variable(deciders_of(loop, result, any_op))) return false;
  const std::vector<bool> invariants = invariants_of(*loop.functions[1]);
  const auto is_a_bound = [&](int test) {
    const std::set<int> places = deciders_of(loop, test, any_op);
    return !has_variable(places) && std::ranges::any_of(places, [&](int place) { return !invariants.at(place); });
  };
  return has_variable(deciders_of(loop, result, may_pass_a_flag)) ||
         std::ranges::none_of(conjuncts_of(condition, result), is_a_bound);
}

}  // namespace xlalite::bridge
