// The bridge takes a graph, and replaces each of its clusters by two ops that compile and run it. clustering.h finds
// the clusters, and encapsulate.h rewrites the graph.
#pragma once

#include <atomic>
#include <functional>
#include <string_view>

#include "bridge/clustering.h"
#include "bridge/encapsulate.h"

namespace xlalite::bridge {

struct Options {
  const flags::Flags& flags;
  int session_level = 0;
  std::atomic<int64_t>& fuel_spent;
  NameCall name_call;
  // A function that is one cluster can be called without the executor, which pays for any cluster.
  bool prefers_whole = false;
  // Whether a cluster with the function of this name has turned out slower than TensorFlow. It is then left out.
  std::function<bool(const std::string& function)> has_lost = nullptr;
  // Gets the graph before the first pass and after each.
  std::function<void(std::string_view stage, const std::string& content)> dump = nullptr;
};

struct Outcome {
  Clustering clustering;
  graph::Module module;
  int64_t ops_clustered = 0;
  int64_t ops_left = 0;
};

// Runs the bridge. A graph that already has our ops comes back unchanged.
//
//   a = Tanh(x);  b = Exp(a);  c = QueueEnqueueV2(queue, b)
// becomes, if `a` and `b` are a cluster,
//   @cluster_7f { arg_0 = _Arg();  a = Tanh(arg_0);  b = Exp(a);  retval_0 = _Retval(b) }
//   "cluster_7f_0/compile" = _XlaliteCompile(x)
//   cluster_7f_0 = _XlaliteRun(x, "cluster_7f_0/compile")
//   c = QueueEnqueueV2(queue, cluster_7f_0)
Outcome run(const graph::Graph& graph, const Options& options);

}  // namespace xlalite::bridge
