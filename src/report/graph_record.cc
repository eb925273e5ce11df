#include "report/graph_record.h"

#include "bridge/candidates.h"

namespace xlalite::report {
namespace {

void add_inner_ops(const graph::Node& node, std::vector<std::string>& types) {
  for (const auto& function : node.functions) {
    for (const graph::Node& inner : function->nodes) {
      if (bridge::is_counted(inner)) types.push_back(inner.op);
      add_inner_ops(inner, types);
    }
  }
}

}  // namespace

void GraphRecord::note_clustering(const graph::Graph& graph, const bridge::Clustering& clustering,
                                  std::span<const std::string> names) {
  ensure(names.size() == clustering.clusters.size(), "a cluster has no name");
  const std::scoped_lock lock(mutex_);
  content_ = {{}, clustering.unjoined, content_.refusal, {}};
  for (int id = 0; id < graph.size(); ++id) {
    const graph::Node& node = graph[id];
    const std::string& reason = clustering.reasons[id];
    content_.nodes.push_back({node.name, node.op, {}, bridge::is_counted(node) && reason != bridge::kUnused, reason});
    for (const graph::Port input : node.inputs) content_.nodes.back().inputs.push_back(input.node);
    add_inner_ops(node, content_.nodes.back().body);
  }
  for (int cluster = 0; cluster < std::ssize(names); ++cluster) {
    for (const int id : clustering.clusters[cluster]) content_.nodes[id].cluster = cluster;
    content_.clusters.emplace_back(names[cluster], std::make_shared<ClusterRecord>());
  }
}

void GraphRecord::note_refusal(std::string reason) {
  const std::scoped_lock lock(mutex_);
  content_.refusal = std::move(reason);
}

std::shared_ptr<ClusterRecord> GraphRecord::cluster(const std::string& name) const {
  const std::scoped_lock lock(mutex_);
  for (const auto& [known, record] : content_.clusters) {
    if (known == name) return record;
  }
  return nullptr;
}

GraphRecord::Content GraphRecord::content() const {
  const std::scoped_lock lock(mutex_);
  return content_;
}

}  // namespace xlalite::report
