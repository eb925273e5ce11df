#include "compiler/segments.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>

#include "bridge/candidates.h"
#include "bridge/encapsulate.h"
#include "bridge/failures.h"
#include "bridge/loops_last.h"
#include "bridge/size_flow.h"
#include "bridge/variables.h"
#include "compiler/repeated_keys.h"
#include "ops/control/lower.h"
#include "ops/core/table.h"

namespace xlalite::compiler {
namespace {

using graph::Graph;
using graph::Node;
using graph::Port;

// An Identity between two ops of the runtime would be a segment of its own. Nothing waits for a constant either, which
// stands outside all segments, and may itself wait for an op of the same one.
Graph without_identities(Graph graph) {
  for (Node& node : graph.nodes) {
    for (Port& input : node.inputs) {
      const Node& source = graph[input.node];
      if (source.op != "Identity") continue;
      node.control_inputs.insert(node.control_inputs.end(), source.control_inputs.begin(), source.control_inputs.end());
      input = source.inputs.at(0);
    }
    std::set<int> waits;
    for (std::vector<int> sources = node.control_inputs; !sources.empty();) {
      const int from = sources.back();
      sources.pop_back();
      if (graph[from].op == "Identity" || graph[from].op == "Const") {
        std::ranges::copy(predecessors(graph[from]), std::back_inserter(sources));
      } else {
        waits.insert(from);
      }
    }
    node.control_inputs.assign(waits.begin(), waits.end());
  }
  return graph;
}

// Arguments stay, and so do NoOps, for the order that they keep.
Graph without_unused_nodes(Graph graph) {
  const std::vector<bool> runs = bridge::nodes_that_run(graph);
  Graph result;
  std::vector<int> place(graph.size());
  for (int id = 0; id < graph.size(); ++id) {
    if (!runs[id] && graph[id].op != "_Arg") continue;
    place[id] = result.size();
    Node& node = result.nodes.emplace_back(std::move(graph.nodes[id]));
    for (Port& input : node.inputs) input.node = place[input.node];
    for (int& input : node.control_inputs) input = place[input];
  }
  return result;
}

std::vector<bool> nodes_with_lowerings(const Graph& graph) {
  std::vector<bool> has_one;
  for (const Node& node : graph.nodes)
    has_one.push_back(node.op != "_Arg" && node.op != "_Retval" && node.op != "Const" && !ops::runs_as_step(node));
  return has_one;
}

// Returns the depth of each node, counted from the end. Segments have the odd depths. The steps end at the first
// failure, so an op that may fail comes no earlier than the effects that do not depend on it. TensorFlow runs a segment
// that fails, and so all effects in that. Control edges keep the order.
std::vector<int> put_steps_in_order(Graph& graph, const std::vector<bool>& is_compiled) {
  using bridge::Risk;
  const bridge::SizeFlow sizes(graph);
  std::multimap<int, int> cuts;
  for (const auto& [from, to] : sizes.edges_to_cut(is_compiled)) cuts.emplace(to, from);
  const std::vector<Risk> risks = bridge::risks_of(graph, sizes);
  const std::vector<bridge::Stake> stakes = bridge::stakes_of(graph);
  const std::vector<int> phases = bridge::phases_of(graph, risks, stakes);
  std::vector<int> order(graph.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int id) { return phases[id]; });

  const auto is_step = [&](int id) { return is_compiled[id] || ops::runs_as_step(graph[id]); };
  std::vector<int> depth(graph.size());
  std::map<Risk, int> deepest;  // Of the later nodes.
  for (const int id : order | std::views::reverse) {
    for (const auto& [risk, at] : deepest) {
      if (threatens(risk, stakes[id])) depth[id] = std::max(depth[id], at);
    }
    if (is_step(id) && depth[id] % 2 != (is_compiled[id] ? 1 : 0)) ++depth[id];
    deepest[risks[id]] = std::max(deepest[risks[id]], depth[id]);
    for (const int from : predecessors(graph[id])) depth[from] = std::max(depth[from], depth[id]);
    for (auto [cut, end] = cuts.equal_range(id); cut != end; ++cut)
      depth[cut->second] = std::max(depth[cut->second], depth[id] + 2);
  }

  if (std::ranges::count(stakes, bridge::Stake::kNone) == graph.size()) return depth;
  std::erase_if(order, std::not_fn(is_step));
  std::ranges::stable_sort(order, std::greater(), [&](int id) { return depth[id]; });
  for (size_t place = 1; place < order.size(); ++place) {
    const auto [earlier, later] = std::pair(order[place - 1], order[place]);
    if (!is_compiled[later] || depth[earlier] != depth[later]) graph.nodes[later].control_inputs.push_back(earlier);
  }
  return depth;
}

Dims changed_inputs_of(const Node& node) {
  std::set<int64_t> places;
  for (const auto& function : node.functions) {
    for (const int argument : bridge::written_arguments(*function))
      places.insert(bridge::first_passed_input(node) + argument);
  }
  for (int64_t place = 0;
       const bool stays : bridge::is_loop(node) ? bridge::invariants_of(*node.functions[1]) : std::vector<bool>()) {
    if (!stays) places.insert(place);
    ++place;
  }
  return {places.begin(), places.end()};
}

void mark_items_of_weights(Graph& graph) {
  for (Node& node : graph.nodes) {
    if (node.op == "TensorListPopBack")
      node.attributes["is_weight"] = graph[node.inputs.at(0).node].attribute<bool>("is_weight", false);
  }
}

Dims sparse_inputs_of(const Node& node) {
  Dims places;
  for (const auto& function : node.functions) {
    for (const int argument : bridge::sparsely_used_arguments(*function, bridge::Certainty::kPerhaps))
      places.push_back(bridge::first_passed_input(node) + argument);
  }
  return places;
}

}  // namespace

void mark_sizes_from_data(Graph& function) {
  for (const auto& [from, to] : bridge::SizeFlow(function).edges_to_cut(nodes_with_lowerings(function)))
    function.nodes[from].attributes[ops::kIsData] = true;
}

bool has_control_flow(const Graph& function) {
  return std::ranges::any_of(function.nodes, [](const Node& node) {
    return ops::runs_as_step(node) || node.attributes.contains(ops::kIsData);
  });
}

graph::Module segments_of(const Graph& function) {
  Graph graph = bridge::with_loops_last(without_unused_nodes(without_identities(function)), bridge::Runs::kAsSteps);
  for (Node& node : graph.nodes) node.attributes.erase(ops::kIsData);
  const std::vector<bool> is_compiled = nodes_with_lowerings(graph);
  std::map<int, std::vector<int>> members;
  const std::vector<int> depth = put_steps_in_order(graph, is_compiled);
  for (int id = 0; id < graph.size(); ++id) {
    if (is_compiled[id]) members[depth[id]].push_back(id);
  }
  std::vector<std::vector<int>> segments;
  for (auto& [at, ids] : members) segments.push_back(std::move(ids));
  mark_items_of_weights(graph);
  const std::set<Port> weights = bridge::weights_of(graph);
  for (Node& node : graph.nodes) {
    if (node.functions.empty()) continue;
    Dims places;
    for (int64_t place = 0; place < std::ssize(node.inputs); ++place) {
      if (weights.contains(node.inputs[place])) places.push_back(place);
    }
    node.attributes[kWeightInputs] = places;
  }
  return bridge::encapsulate(graph, segments, [](const std::string& name) { return name; });
}

Graph for_one_program(const Graph& function) {
  Graph graph =
      bridge::with_loops_last(without_unused_nodes(without_identities(function)), bridge::Runs::kAsOneProgram);
  mark_sizes_from_data(graph);
  keep_repeated_keys(graph);
  for (Node& node : graph.nodes) {
    if (!node.functions.empty()) node.attributes[ops::kChangedInputs] = changed_inputs_of(node);
    if (!node.functions.empty()) node.attributes[ops::kSparseInputs] = sparse_inputs_of(node);
    for (auto& inner : node.functions) inner = std::make_shared<const Graph>(for_one_program(*inner));
  }
  return graph;
}

Graph body_then_condition(const Node& loop) {
  const Graph& condition = *loop.functions.at(0);
  Graph graph = *loop.functions.at(1);
  const std::vector<int> results = border_of(graph, "_Retval");
  std::vector<int> effects;
  for (int id = 0; id < graph.size(); ++id) {
    if (graph[id].is_stateful && bridge::is_counted(graph[id])) effects.push_back(id);
  }
  const int first = graph.size();
  for (Node node : condition.nodes) {
    for (Port& input : node.inputs) input.node += first;
    for (int& input : node.control_inputs) input += first;
    if (node.op == "_Arg") {
      const Port value = graph[results.at(node.attribute<int64_t>("index"))].inputs.at(0);
      node = {.name = node.name, .op = "Identity", .inputs = {value}, .outputs = node.outputs};
    }
    if (node.op == "_Retval") node.attributes["index"] = std::ssize(results);
    if (node.is_stateful && bridge::is_counted(node))
      node.control_inputs.insert(node.control_inputs.end(), effects.begin(), effects.end());
    graph.nodes.push_back(std::move(node));
  }
  return graph;
}

}  // namespace xlalite::compiler
