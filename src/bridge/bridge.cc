#include "bridge/bridge.h"

#include <algorithm>
#include <utility>

#include "bridge/candidates.h"
#include "graph/text.h"

namespace xlalite::bridge {
namespace {

// The graph with each node's cluster, or the reason why it has none, as an attribute.
graph::Graph annotated(graph::Graph graph, const Clustering& clustering) {
  for (int id = 0; id < graph.size(); ++id) {
    if (!clustering.reasons[id].empty() && is_counted(graph[id]))
      graph.nodes[id].attributes["outside"] = clustering.reasons[id];
  }
  for (int64_t cluster = 0; cluster < std::ssize(clustering.clusters); ++cluster) {
    for (const int id : clustering.clusters[cluster]) graph.nodes[id].attributes["cluster"] = cluster;
  }
  return graph;
}

// Returns whether there were any. `functions` has a name for each cluster.
bool drop_losers(Clustering& clustering, const std::vector<std::string>& functions, const Options& options) {
  for (size_t cluster = 0; cluster < functions.size(); ++cluster) {
    if (!options.has_lost(functions[cluster])) continue;
    for (const int id : std::exchange(clustering.clusters[cluster], {}))
      clustering.reasons[id] = "its cluster was slower than TensorFlow in an earlier graph";
  }
  return std::erase(clustering.clusters, std::vector<int>()) > 0;
}

}  // namespace

Outcome run(const graph::Graph& graph, const Options& options) {
  if (std::ranges::find(graph.nodes, kRunOp, &graph::Node::op) != graph.nodes.end())
    return {.clustering = {}, .module = {graph}};
  const auto dump = [&](std::string_view stage, const auto& subject) {
    if (options.dump) options.dump(stage, to_text(subject));
  };

  Outcome outcome;
  dump("before_clustering", graph);
  outcome.clustering =
      find_clusters(graph, options.flags, options.session_level, options.fuel_spent, options.prefers_whole);
  std::vector<std::string> functions;
  outcome.module = encapsulate(graph, outcome.clustering.clusters, [&](const std::string& function) {
    return options.name_call(functions.emplace_back(function));
  });
  if (options.has_lost && !outcome.clustering.is_whole &&
      must_gain(options.flags, level_for(graph, options.flags, options.session_level)) &&
      drop_losers(outcome.clustering, functions, options))
    outcome.module = encapsulate(graph, outcome.clustering.clusters, options.name_call);
  if (options.dump) dump("after_clustering", annotated(graph, outcome.clustering));
  dump("after_encapsulating", outcome.module);
  outcome.module = build_ops(std::move(outcome.module));
  dump("after_building_ops", outcome.module);

  for (int id = 0; id < graph.size(); ++id) {
    const std::string& reason = outcome.clustering.reasons[id];
    if (reason.empty()) outcome.ops_clustered += size_of(graph[id]);
    if (!reason.empty() && reason != kUnused && is_counted(graph[id])) ++outcome.ops_left;
  }
  return outcome;
}

}  // namespace xlalite::bridge
