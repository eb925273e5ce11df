#include "graph/graph.h"

#include <algorithm>
#include <queue>

namespace xlalite::graph {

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

std::optional<int64_t> element_count(const Value& value) {
  if (!value.shape || std::ranges::count(*value.shape, Value::kOpen) > 0) return std::nullopt;
  return xlalite::element_count(*value.shape);
}

}  // namespace xlalite::graph
