#include <algorithm>
#include <map>
#include <set>

#include "base/dag.h"
#include "bridge/candidates.h"
#include "bridge/clustering.h"
#include "bridge/collectives.h"
#include "bridge/readiness.h"
#include "ops/core/table.h"

namespace xlalite::bridge {
namespace {

// On a CPU, a cluster is cut into segments instead.
std::vector<std::pair<int, int>> cuts_on_gpus(const graph::Graph& graph, const std::vector<bool>& is_candidate,
                                              const SizeFlow& sizes) {
  std::vector<std::pair<int, int>> cuts = sizes.edges_to_cut(is_candidate);
  std::erase_if(cuts, [&](const std::pair<int, int>& cut) { return !graph::is_gpu(graph[cut.second].device); });
  return cuts;
}

// The graph, with extra nodes that never join: one for each loop, which makes the loop a unit, and one on each edge
// that must be cut.
class Order {
 public:
  Order(const graph::Graph& graph, const Frames& frames, const std::vector<std::pair<int, int>>& cuts) {
    const std::vector<std::vector<int>> sources = sources_of(graph, frames);
    std::vector<std::vector<int>> users(sources.size());
    for (int id = 0; id < std::ssize(sources); ++id) {
      for (const int from : sources[id]) users[from].push_back(id);
    }
    for (const auto& [from, to] : cuts) {
      users[from].push_back(static_cast<int>(users.size()));
      users.push_back({to});
    }
    // A constant that only clusters read is gone in the end, so nothing is used by it.
    for (std::vector<int>& list : users) {
      std::erase_if(list,
                    [&](int user) { return user < graph.size() && is_copied(graph[user]) && users[user].empty(); });
    }
    place_.resize(users.size());
    for (int place = 0; const int id : graph::topological_order(users)) place_[id] = place++;
    dag_.emplace(static_cast<int>(users.size()));
    for (size_t from = 0; from < users.size(); ++from) {
      for (const int to : users[from]) dag_->add_edge(place_[from], place_[to]);
    }
  }

  int size() const { return static_cast<int>(place_.size()); }
  int group_of(int node) { return dag_->group_of(place_[node]); }
  ContractibleDag& dag() { return *dag_; }

 private:
  std::vector<int> place_;
  std::optional<ContractibleDag> dag_;
};

class Merger {
 public:
  Merger(const graph::Graph& graph, const flags::Flags& flags, int level, const std::vector<bool>& is_candidate,
         const SizeFlow& sizes, const FailureLabels& labels)
      : graph_(graph),
        flags_(flags),
        level_(level),
        is_candidate_(is_candidate),
        labels_(labels),
        frames_(graph),
        predicates_(liveness_predicates(graph, frames_)),
        cuts_(cuts_on_gpus(graph, is_candidate, sizes)),
        order_(graph, frames_, cuts_),
        groups_(order_.size()) {
    std::ranges::sort(cuts_);
    const std::vector<int> waits = waits_of(graph, frames_);
    for (int id = 0; id < graph.size(); ++id) groups_[order_.group_of(id)] = {1, waits[id]};
  }

  // Returns the edges that stay between groups.
  std::vector<Edge> run() {
    std::vector<Edge> edges = candidate_edges();
    for (size_t before = 0; before != edges.size();) {
      before = edges.size();
      parted_.clear();
      for (Edge& edge : edges) edge.reason = try_join(edge);
      std::erase_if(edges, [](const Edge& edge) { return edge.reason.empty(); });
      // A join can free an edge on either side of it.
      std::ranges::reverse(edges);
    }
    std::ranges::sort(edges, {}, [](const Edge& edge) { return std::pair(edge.to, edge.from); });
    return edges;
  }

  int group_of(int node) { return order_.group_of(node); }

 private:
  struct Group {
    int64_t size = 0;
    int waits = 0;
  };

  // Shape ops come first: beside its producer, a shape costs nothing and keeps no tensor alive.
  std::vector<Edge> candidate_edges() const {
    std::vector<Edge> edges;
    for (int to = 0; to < graph_.size(); ++to) {
      if (!is_candidate_[to]) continue;
      const std::vector<int> sources = dependencies(graph_, to);
      for (const int from : std::set(sources.begin(), sources.end())) {
        if (is_candidate_[from]) edges.push_back({from, to, ""});
      }
    }
    std::ranges::stable_partition(edges, [&](const Edge& edge) {
      const ops::OpRule* rule = ops::rule_of(graph_[edge.to]);
      return rule != nullptr && rule->work == ops::Work::kShapeOnly;
    });
    return edges;
  }

  std::string_view lasting_refusal(int from, int to) const {
    if (flags_.compile_on_demand) return "tf_xla_compile_on_demand compiles each op on its own";
    if (graph_[from].device != graph_[to].device) return "the ops are on different devices";
    // Any op can fall back, if only for a guard, and the collective would then run twice.
    if (is_collective(graph_[from])) return "a cluster ends with its collective";
    const auto scope = [&](int id) { return graph_[id].attribute<std::string>("_XlaScope", ""); };
    if (level_ == 0 && scope(from) != scope(to)) return "the ops are under different jit_scopes";
    if (predicates_[from] != predicates_[to] && !flags_.disable_deadness_checks)
      return "the ops run under different conditions";
    if (labels_[from] != labels_[to]) return "an op with an effect must run even if another op fails";
    if (std::ranges::binary_search(cuts_, std::pair(from, to))) return "a size depends on this data";
    return "";
  }

  std::string_view try_join(const Edge& edge) {
    const int from = group_of(edge.from);
    const int to = group_of(edge.to);
    if (from == to) return "";
    if (const std::string_view reason = lasting_refusal(edge.from, edge.to); !reason.empty()) return reason;
    const Group joined{groups_[from].size + groups_[to].size, groups_[to].waits};
    if (joined.size > flags_.max_cluster_size) return "the cluster would pass tf_xla_max_cluster_size";
    if (groups_[from].waits != joined.waits && order_.dag().successors(from).size() > 1) {
      return "an op would have to wait for another device, or for an op that can block";
    }
    const std::optional<int> group = parted_.contains({from, to}) ? std::nullopt : order_.dag().join(from, to);
    if (!group) {
      parted_.emplace(from, to);
      return "another path between the ops leaves the cluster";
    }
    groups_[*group] = joined;
    return "";
  }

  const graph::Graph& graph_;
  const flags::Flags& flags_;
  int level_;
  const std::vector<bool>& is_candidate_;
  const FailureLabels& labels_;
  Frames frames_;
  std::vector<int> predicates_;
  std::vector<std::pair<int, int>> cuts_;
  Order order_;
  std::vector<Group> groups_;
  std::set<std::pair<int, int>> parted_;  // The groups that this round has found a path between.
};

}  // namespace

Clustering merge(const graph::Graph& graph, const std::vector<bool>& is_candidate, const flags::Flags& flags, int level,
                 const SizeFlow& sizes, const FailureLabels& labels) {
  Merger merger(graph, flags, level, is_candidate, sizes, labels);
  Clustering merged{.clusters = {}, .reasons = {}, .unjoined = merger.run()};
  std::map<int, size_t> places;
  for (int id = 0; id < graph.size(); ++id) {
    if (!is_candidate[id]) continue;
    const auto [place, is_new] = places.try_emplace(merger.group_of(id), merged.clusters.size());
    if (is_new) merged.clusters.emplace_back();
    merged.clusters[place->second].push_back(id);
  }
  return merged;
}

}  // namespace xlalite::bridge
