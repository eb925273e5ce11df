// Turns each cluster into a function, and each call of one into the two ops that compile and run it.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace xlalite::bridge {

inline constexpr const char* kCompileOp = "_XlaliteCompile";
inline constexpr const char* kRunOp = "_XlaliteRun";

// Makes the name of one use of a function. Two uses in a process must not share one.
using NameCall = std::function<std::string(const std::string& function)>;

// Moves each cluster's nodes into a function, which is named by its content, and puts a call in their place.
//
//   a = Tanh(x);  b = Exp(a)
// becomes
//   @cluster_7f { arg_0 = _Arg();  a = Tanh(arg_0);  b = Exp(a);  retval_0 = _Retval(b) }
//   cluster_7f_0 = cluster_7f(x) {constant_count = 0, resource_count = 0}
//
// A call's inputs are first `constant_count` compile-time constants, then ordinary tensors, and last `resource_count`
// handles.
graph::Module encapsulate(const graph::Graph& graph, const std::vector<std::vector<int>>& clusters,
                          const NameCall& name_call);

// Replaces each such call by our two ops. Throws InvalidInput if a call's counts do not fit its inputs.
//
//   cluster_7f_0 = cluster_7f(x)
// becomes
//   "cluster_7f_0/compile" = _XlaliteCompile(x) {function = "cluster_7f"}
//   cluster_7f_0 = _XlaliteRun(x, "cluster_7f_0/compile") {function = "cluster_7f"}
graph::Module build_ops(graph::Module module);

}  // namespace xlalite::bridge
