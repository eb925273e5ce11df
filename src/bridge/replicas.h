// Keeps the copies of a mirrored variable equal to the last bit.
//
// Each replica computes its own update from the same summed gradients, and nothing compares the results. At any step
// one replica may run compiled code while another runs TensorFlow's kernels. So an update may hold no compiled op that
// rounds in another way than TensorFlow.
#pragma once

#include "graph/graph.h"

namespace xlalite::bridge {

// Gives each such op a reason to stay with TensorFlow. `has_peers` says that the process is one of several workers.
//
//   g = CollectiveReduceV2(...);  r = Rsqrt(g);  d = Mul(g, r);  AssignSubVariableOp(w, d)
// stays as it is, but for the one op that rounds in its own way:
//   r = Rsqrt(g) {_host_refusal = "all replicas must round this update alike"}
void leave_inexact_updates(graph::Graph& graph, bool has_peers);

}  // namespace xlalite::bridge
