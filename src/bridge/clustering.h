// Finds the candidates, merges them, and drops the clusters that are not worth it.
#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "bridge/failures.h"
#include "bridge/size_flow.h"
#include "flags/flags.h"

namespace xlalite::bridge {

// An edge between two candidates, and why it was not joined.
struct Edge {
  int from;
  int to;
  std::string_view reason;
};

struct Clustering {
  std::vector<std::vector<int>> clusters;  // Their members, ascending. Constants are copied in later.
  std::vector<std::string> reasons;        // For each node, why it is in no cluster; empty if it is in one.
  std::vector<Edge> unjoined;              // The edges between two candidates that were not joined.
  bool is_whole = false;                   // Its one cluster does all that the graph does.
};

// Joins candidates along edges for as long as that is safe. It leaves `reasons` empty.
//
//   a = Tanh(x);  b = Exp(a);  c = PyFunc(b);  d = AddV2(b, c)
// becomes, if `c` is no candidate,
//   {a, b} and {d}, since one cluster with all three would wait for its own result through `c`
Clustering merge(const graph::Graph& graph, const std::vector<bool>& is_candidate, const flags::Flags& flags, int level,
                 const SizeFlow& sizes, const FailureLabels& labels);

// Decides on the clusters, and changes no node. A dump shows the result as attributes:
//
//   a = Tanh(x) {cluster = 0}
//   b = Exp(a) {cluster = 0}
//   c = QueueEnqueueV2(queue, b) {outside = "..."}
//
// `session_level` is the session's global_jit_level.
Clustering find_clusters(const graph::Graph& graph, const flags::Flags& flags, int session_level,
                         std::atomic<int64_t>& fuel_spent, bool prefers_whole);

}  // namespace xlalite::bridge
