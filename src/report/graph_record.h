// What the bridge made of one graph, kept only while explain() or verify() looks on.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "bridge/clustering.h"
#include "report/cluster_record.h"

namespace xlalite::runtime {

class GraphRecord {
 public:
  // `names` has one name for each cluster.
  void note_clustering(const graph::Graph& graph, const bridge::Clustering& clustering,
                       std::span<const std::string> names);
  // Why the whole graph stayed with TensorFlow.
  void note_refusal(std::string reason);

  // Null if the graph has no such cluster.
  std::shared_ptr<ClusterRecord> cluster(const std::string& name) const;

  std::string to_json() const;

 private:
  mutable std::mutex mutex_;
  std::string json_nodes_ = "[]";
  std::string json_unjoined_ = "[]";
  std::string refusal_;
  std::vector<std::pair<std::string, std::shared_ptr<ClusterRecord>>> clusters_;
};

}  // namespace xlalite::runtime
