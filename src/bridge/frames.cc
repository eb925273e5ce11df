#include "bridge/frames.h"

#include <map>

#include "bridge/candidates.h"

namespace xlalite::bridge {

Frames::Frames(const graph::Graph& graph) : of_results(graph.size()) {
  std::map<std::pair<int, std::string>, int> children;
  for (int id = 0; id < graph.size(); ++id) {
    const graph::Node& node = graph[id];
    int frame = 0;
    for (const int from : predecessors(node)) frame = std::max(frame, of_results[from]);
    if (is_op(node, "Enter")) {
      const auto [child, is_new] =
          children.try_emplace({frame, node.attribute<std::string>("frame_name")}, parent.size());
      if (is_new) parent.push_back(frame);
      frame = child->second;
    }
    of_results[id] = is_op(node, "Exit") ? parent[frame] : frame;
  }
}

std::vector<std::vector<int>> sources_of(const graph::Graph& graph, const Frames& frames) {
  std::vector<std::vector<int>> sources(graph.size() + frames.parent.size());
  for (int id = 0; id < graph.size(); ++id) {
    sources[id] = dependencies(graph, id);
    if (is_op(graph[id], "Enter")) sources[graph.size() + frames.of_results[id]].push_back(id);
    if (is_op(graph[id], "Exit")) sources[id].push_back(graph.size() + frames.of_results[graph[id].inputs.at(0).node]);
  }
  return sources;
}

int back_edge_of(const graph::Graph& graph, int id) {
  if (!is_op(graph[id], "Merge")) return -1;
  for (const graph::Port input : graph[id].inputs) {
    if (is_op(graph[input.node], "NextIteration")) return input.node;
  }
  return -1;
}

}  // namespace xlalite::bridge
