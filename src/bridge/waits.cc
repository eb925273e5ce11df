#include <algorithm>

#include "bridge/atom_sets.h"
#include "bridge/readiness.h"
#include "ops/core/host_calls.h"

namespace xlalite::bridge {
namespace {

// Any stateful op may block, unless it is known not to.
bool can_block(const graph::Node& node) {
  constexpr std::string_view kPrompt[] = {"_Arg",
                                          "Assert",
                                          "Assign",
                                          "CheckNumerics",
                                          "Multinomial",
                                          "Print",
                                          "Random",
                                          "ReadVariableOp",
                                          "ResourceApply",
                                          "ResourceGather",
                                          "ResourceScatter",
                                          "ResourceSparseApply",
                                          "ResourceStrided",
                                          "Rng",
                                          "Stack",
                                          "TensorArray",
                                          "TruncatedNormal",
                                          "Var",
                                          "_ReadVariablesOp",
                                          "LookupTable",
                                          "HashTable",
                                          "DisableCopyOnRead"};
  if (!node.functions.empty()) {
    return std::ranges::any_of(node.functions,
                               [](const auto& function) { return std::ranges::any_of(function->nodes, can_block); });
  }
  return node.is_stateful && ops::host_kernel_of(node) != ops::HostKernel::kEffects && node.op != "_Retval" &&
         std::ranges::none_of(kPrompt, [&](std::string_view op) { return node.op.starts_with(op); });
}

}  // namespace

std::vector<int> waits_of(const graph::Graph& graph, const Frames& frames) {
  std::vector<bool> frame_blocks(frames.parent.size());
  for (int id = 0; id < graph.size(); ++id) {
    if (!can_block(graph[id])) continue;
    for (int frame = frames.of_results[id]; frame != 0; frame = frames.parent[frame]) frame_blocks[frame] = true;
  }
  AtomSets sets;
  std::vector<int> waits(graph.size());
  for (int id = 0; id < graph.size(); ++id) {
    for (const int from : predecessors(graph[id])) {
      waits[id] = sets.unite(waits[id], waits[from]);
      const bool is_remote = graph[from].device != graph[id].device && graph[from].op != "Const";
      if (is_remote) waits[id] = sets.with(waits[id], from);
    }
    // A loop variable may wait for what blocked in the iteration before.
    const bool carries_a_wait = back_edge_of(graph, id) >= 0 && frame_blocks[frames.of_results[id]];
    if (can_block(graph[id]) || carries_a_wait) waits[id] = sets.with(waits[id], id);
  }
  return waits;
}

}  // namespace xlalite::bridge
