// A collective under jit_scope is the last op of its cluster, and gives all its results. It runs after the rest has
// committed or has fallen back, so exactly once, and with no variable locked.
#pragma once

#include "graph/graph.h"

namespace xlalite::bridge {

// The tensor, the group's size and key, and the instance's key. Further inputs only order it.
inline constexpr int kCollectiveOperands = 4;

bool is_collective(const graph::Node& node);
// Null if the cluster has none.
const graph::Node* collective_of(const graph::Graph& function);

// Removes the collective from a cluster's function. The collective's operands become the results.
//
//   y = Mul(x, x);  sum = CollectiveReduceV2(y, size, group, instance);  _Retval(sum)
// becomes
//   y = Mul(x, x);  _Retval(y);  _Retval(size);  _Retval(group);  _Retval(instance)
graph::Graph before_collective(graph::Graph function);

}  // namespace xlalite::bridge
