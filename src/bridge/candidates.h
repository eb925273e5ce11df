// Which ops may be clustered at all.
#pragma once

#include <atomic>
#include <set>
#include <string>
#include <vector>

#include "flags/flags.h"
#include "graph/graph.h"

namespace xlalite::bridge {

// The ops that the flags allow. Throws InvalidInput, with a suggestion, on a name that is no op and no category.
std::set<std::string_view> allowed_ops(const flags::Flags& flags);

// The level of auto-clustering for this graph: 0 (off), 1 or 2.
int level_for(const graph::Graph& graph, const flags::Flags& flags, int session_level);

inline bool allows_host_calls(const flags::Flags& flags) {
  return flags.host_calls && flags.ops_to_cluster.empty() && !flags.fusion_only && !flags.compile_on_demand &&
         flags.dump_directory.empty();
}

// Whether the op counts towards the size of a cluster, and in the statistics.
bool is_counted(const graph::Node& node);
// The ops that count in a node, those in its functions included.
int64_t size_of(const graph::Node& node);

// Whether it is one of the ops into which TensorFlow takes a loop or a branch apart.
bool is_lowered_control(const graph::Node& node);
// Whether jit_scope asked for the op.
bool is_marked(const graph::Node& node);
// A constant that each cluster gets a copy of, and that is no member of any.
bool is_copied(const graph::Node& node);

// What a node waits for. A copied constant hands on its own control inputs.
std::vector<int> dependencies(const graph::Graph& graph, int id);

// TensorFlow prunes the rest later. In a cluster they would run, and might fail.
std::vector<bool> nodes_that_run(const graph::Graph& graph);

// Marks a loop or a branch that TensorFlow would have taken apart, but for us.
inline constexpr const char* kKeptWhole = "_XlaliteKeptWhole";
// The loops and branches of a graph that can be compiled as a whole, so that TensorFlow must not take them apart.
// In an export, no other thread can reach a variable while a loop runs.
std::vector<int> whole_control_ops(const graph::Graph& graph, const flags::Flags& flags, int level,
                                   bool is_exported = false);

inline constexpr std::string_view kUnused = "nothing uses its result";
inline constexpr std::string_view kListOfNoLoop = "its list belongs to no loop";

// For each node, why it is no candidate; empty if it is one.
std::vector<std::string> refusals(const graph::Graph& graph, const flags::Flags& flags, int level,
                                  std::atomic<int64_t>& fuel_spent);

// Whether a cluster that is slower than TensorFlow goes back to it.
inline bool must_gain(const flags::Flags& flags, int level) {
  return level == 1 && flags.enable_lazy_compilation && !flags.compile_on_demand;
}

// Gives a reason to each host call outside loops and branches that does not lie between two compiled ops. It would keep
// nothing together, and outside the cluster TensorFlow can run it beside other work.
//
//   a = Tanh(x);  b = Igamma(a, a);  c = Exp(b);  d = Igamma(c, c)      b stays a candidate, and d does not
void leave_out_needless_host_calls(const graph::Graph& graph, int level, std::vector<std::string>& reasons);

}  // namespace xlalite::bridge
