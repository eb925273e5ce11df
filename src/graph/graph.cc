#include "graph/graph.h"

#include <algorithm>
#include <bit>
#include <queue>

namespace xlalite::graph {
namespace {

Hash hash_of(const Graph& function, bool has_names) {
  Hash hash;
  const auto add_attribute = [&]<typename T>(const T& value) {
    if constexpr (std::is_same_v<T, double>) {
      hash.add(std::bit_cast<uint64_t>(value));
    } else {
      hash.add(value);
    }
  };
  for (const Node& node : function.nodes) {
    if (has_names) hash.add(node.name);
    hash = Hash::of(hash, node.op, node.control_inputs, node.inputs.size(), node.outputs.size());
    for (const Port input : node.inputs) hash = Hash::of(hash, input.node, input.index);
    for (const ValueType& value : node.outputs) {
      hash = Hash::of(hash, value.type, value.kind, value.shape.has_value(), value.shape.value_or(Dims()));
    }
    for (const auto& inner : node.functions) hash.add(hash_of(*inner, has_names));
    for (const auto& [key, value] : node.attributes) {
      if (!has_names && key == "tensor") continue;
      hash = Hash::of(hash, key, value.index());
      std::visit(add_attribute, value);
    }
  }
  return hash;
}

}  // namespace

Hash hash_of(const Graph& function) { return hash_of(function, /*has_names=*/true); }
Hash hash_of_work(const Graph& function) { return hash_of(function, /*has_names=*/false); }

std::vector<int> predecessors(const Node& node) {
  std::vector<int> ids = node.control_inputs;
  for (const Port input : node.inputs) ids.push_back(input.node);
  return ids;
}

std::vector<std::vector<int>> successors(const Graph& graph) {
  std::vector<std::vector<int>> users(graph.size());
  for (int id = 0; id < graph.size(); ++id) {
    for (const int from : predecessors(graph[id])) users[from].push_back(id);
  }
  return users;
}

std::vector<int> topological_order(const std::vector<std::vector<int>>& successors) {
  std::vector<int> waits(successors.size());
  for (const std::vector<int>& users : successors) {
    for (const int user : users) ++waits[user];
  }
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int id = 0; id < std::ssize(waits); ++id) {
    if (waits[id] == 0) ready.push(id);
  }
  std::vector<int> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const int user : successors[order.back()]) {
      if (--waits[user] == 0) ready.push(user);
    }
  }
  if (order.size() != successors.size()) throw InvalidInput("the graph has a cycle");
  return order;
}

Graph sorted(Graph graph) {
  std::vector<std::vector<int>> users = successors(graph);
  for (int id = 0; id < graph.size(); ++id) {
    if (!graph[id].op.ends_with("NextIteration")) continue;
    std::erase_if(users[id], [&](int user) { return graph[user].op.ends_with("Merge"); });
  }
  std::vector<int> place(graph.size());
  Graph result;
  result.nodes.reserve(graph.size());
  for (const int id : topological_order(users)) {
    place[id] = result.size();
    result.nodes.push_back(std::move(graph.nodes[id]));
  }
  for (Node& node : result.nodes) {
    for (Port& input : node.inputs) input.node = place[input.node];
    for (int& input : node.control_inputs) input = place[input];
  }
  return result;
}

std::vector<int> border_of(const Graph& function, std::string_view op) {
  std::vector<int> ids(std::ranges::count(function.nodes, op, &Node::op), -1);
  for (int id = 0; id < function.size(); ++id) {
    if (function[id].op != op) continue;
    const auto index = function[id].attribute<int64_t>("index");
    if (index < 0 || index >= std::ssize(ids) || ids[index] >= 0)
      throw InvalidInput("{} has a wrong index", function[id].name);
    if (op == "_Arg" ? function[id].outputs.empty() : function[id].inputs.empty())
      throw InvalidInput("{} passes no value", function[id].name);
    ids[index] = id;
  }
  return ids;
}

std::optional<int64_t> element_count(const ValueType& value) {
  if (!value.shape || std::ranges::count(*value.shape, ValueType::kOpen) > 0) return std::nullopt;
  return xlalite::element_count(*value.shape);
}

std::string scope_of_function(const Node& node, size_t place) {
  if (node.op.ends_with("While")) return place == 0 ? "cond/" : "body/";
  if (node.op.ends_with("If")) return place == 0 ? "then/" : "else/";
  return node.op.ends_with("Case") ? text("branch{}/", place) : "";
}

}  // namespace xlalite::graph
