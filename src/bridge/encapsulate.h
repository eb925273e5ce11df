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

// A call's op is its function's name, which comes from the function's content. Its inputs come in three runs:
// `constant_count` compile-time constants, ordinary tensors, and `resource_count` handles.
graph::Module encapsulate(const graph::Graph& graph, const std::vector<std::vector<int>>& clusters,
                          const NameCall& name_call);

// The run op takes the call's name. Throws InvalidInput if a call's counts do not fit its inputs.
graph::Module build_ops(graph::Module module);

}  // namespace xlalite::bridge
