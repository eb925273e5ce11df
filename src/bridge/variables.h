// Which variables a graph writes, and which of its tensors are likely to stay the same from call to call.
#pragma once

#include <set>

#include "graph/graph.h"

namespace xlalite::bridge {

inline bool is_loop(const graph::Node& node) { return node.op.ends_with("While") && node.functions.size() == 2; }
// The input of a node that the first argument of its functions gets. If and Case keep one for themselves.
inline int first_passed_input(const graph::Node& node) {
  return node.op.ends_with("If") || node.op.ends_with("Case") ? 1 : 0;
}

// Where a value comes from, through the ops that pass it on unchanged.
graph::Port origin_of(const graph::Graph& graph, graph::Port port);

// For each value that a loop carries, whether the body gives it back as it came.
std::vector<bool> invariants_of(const graph::Graph& body);

// The places of the arguments that are variables, and that the function may write.
std::set<int> written_arguments(const graph::Graph& function);

// The same for those of which it gathers or scatters a part, in every call or only in some branch or iteration.
enum class Certainty : uint8_t { kAlways, kPerhaps };
std::set<int> sparsely_used_arguments(const graph::Graph& function, Certainty certainty);

// Gives each argument the attribute `is_weight`.
graph::Graph with_weights(graph::Graph function, const std::vector<bool>& weights);
// Large constants, variables that the graph does not write, what is read from those, arguments that have the attribute
// `is_weight`, and lists that a loop fills with one value, as it does for its gradient.
std::set<graph::Port> weights_of(const graph::Graph& graph);

// Whether only integers that go up by a constant, and their limits, end the loop.
bool is_counted_loop(const graph::Graph& graph, const graph::Node& loop);

// Whether the loop's condition depends on a variable. Another thread or op may mean to end the loop through that, and
// a program would first repeat its work (runtime/turns.h). The weights of a model that may stop before
// its last iteration do not count.
bool polls_a_variable(const graph::Node& loop);

}  // namespace xlalite::bridge
