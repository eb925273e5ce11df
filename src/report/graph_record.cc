#include "report/graph_record.h"

#include <ranges>

#include "base/json.h"
#include "bridge/candidates.h"

namespace xlalite::runtime {

void GraphRecord::note_clustering(const graph::Graph& graph, const bridge::Clustering& clustering,
                                  std::span<const std::string> names) {
  ensure(names.size() == clustering.clusters.size(), "a cluster has no name");
  std::vector<std::string> cluster_of(graph.size(), "null");
  for (size_t cluster = 0; cluster < names.size(); ++cluster) {
    for (const int id : clustering.clusters[cluster]) cluster_of[id] = text("{}", cluster);
  }
  const auto json_node = [&](int id) {
    const graph::Node& node = graph[id];
    return text(R"({{"name": {}, "type": {}, "inputs": {}, "is_counted": {}, "cluster": {}, "reason": {}}})",
                json_string(node.name), json_string(node.op),
                json_list(node.inputs, [](graph::Port input) { return text("{}", input.node); }),
                bridge::is_counted(node) && clustering.reasons[id] != bridge::kUnused, cluster_of[id],
                json_string(clustering.reasons[id]));
  };
  const auto json_edge = [](const bridge::Clustering::Edge& edge) {
    return text("[{}, {}, {}]", edge.from, edge.to, json_string(edge.reason));
  };

  const std::scoped_lock lock(mutex_);
  json_nodes_ = json_list(std::views::iota(0, graph.size()), json_node);
  json_unjoined_ = json_list(clustering.unjoined, json_edge);
  clusters_.clear();
  for (const std::string& name : names) clusters_.emplace_back(name, std::make_shared<ClusterRecord>());
}

void GraphRecord::note_refusal(std::string reason) {
  const std::scoped_lock lock(mutex_);
  refusal_ = std::move(reason);
}

std::shared_ptr<ClusterRecord> GraphRecord::cluster(const std::string& name) const {
  const std::scoped_lock lock(mutex_);
  for (const auto& [known, record] : clusters_) {
    if (known == name) return record;
  }
  return nullptr;
}

std::string GraphRecord::to_json() const {
  const auto json_cluster = [](const auto& entry) {
    return text("{}: {}", json_string(entry.first), entry.second->to_json());
  };
  const std::scoped_lock lock(mutex_);
  return text(R"({{"nodes": {}, "unjoined": {}, "refusal": {}, "clusters": {{{}}}}})", json_nodes_, json_unjoined_,
              json_string(refusal_), join(clusters_, ", ", json_cluster));
}

}  // namespace xlalite::runtime
