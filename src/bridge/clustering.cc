#include "bridge/clustering.h"

#include <algorithm>

#include "bridge/candidates.h"
#include "bridge/collectives.h"
#include "bridge/cpu_memory.h"
#include "bridge/gain.h"
#include "bridge/readiness.h"
#include "ops/core/effects.h"
#include "ops/core/table.h"

namespace xlalite::bridge {
namespace {

std::string reason_to_drop(const std::vector<int>& members, const graph::Graph& graph, const flags::Flags& flags,
                           int level, const SizeFlow& sizes) {
  int64_t size = 0;
  for (const int id : members) size += ops::is_host_call(graph[id]) ? 0 : size_of(graph[id]);
  if (size == 0) return "its cluster would compute nothing";
  // TensorFlow is slow on a whole loop or branch. It takes them apart again in a cluster that falls back.
  const auto must_stay = [&](int id) { return is_marked(graph[id]) || graph[id].attribute<bool>(kKeptWhole, false); };
  if (flags.compile_on_demand || std::ranges::any_of(members, must_stay)) return "";
  if (size < flags.min_cluster_size) {
    return text("its cluster would have {} op{}, and tf_xla_min_cluster_size is {}", size, size == 1 ? "" : "s",
                flags.min_cluster_size);
  }
  if (flags.min_cluster_size < 0 && estimated_gain(graph, members) < 0)
    return text("its cluster of {} op{} would save too little time, and tf_xla_min_cluster_size is not set", size,
                size == 1 ? "" : "s");
  const auto touches_data = [&](int id) {
    return ops::rule_of(graph[id])->work < ops::Work::kView && !ops::is_host_call(graph[id]) &&
           !sizes.follows_from_shapes(id);
  };
  return level == 1 && std::ranges::none_of(members, touches_data)
             ? "its cluster would touch no data, so it cannot gain"
             : "";
}

// Empty unless one cluster can hold all that the function does.
std::vector<int> all_ops(const graph::Graph& function, const flags::Flags& flags,
                         const std::vector<std::string>& reasons) {
  std::vector<int> members;
  bool computes = false;
  for (int id = 0; id < function.size(); ++id) {
    const graph::Node& node = function[id];
    if (reasons[id] == kUnused || node.op == "_Arg" || node.op == "_Retval") continue;
    // A constant that is an input of the cluster cannot wait for it.
    if (node.op == "Const" && (is_copied(node) || node.control_inputs.empty())) continue;
    // A custom op with no state may wait, which the caller's thread can do as well as one of TensorFlow's.
    const ops::Effects effects = ops::effects_of(node);
    const bool needs_tensorflow =
        ops::host_kernel_of(node) == ops::HostKernel::kUnlocked &&
        (effects.has_any(ops::kIsUnknown) ? node.is_stateful : effects.has_any(ops::kMayBlock | ops::kWritesInput));
    // A list that is an argument or a result, as between the halves of a gradient, crosses the border in any case.
    const bool is_refused = !reasons[id].empty() && reasons[id] != kListOfNoLoop;
    if (is_refused || is_collective(node) || needs_tensorflow || !node.device.ends_with("CPU:0")) return {};
    computes |= !runs_tensorflows_kernel(function, id);
    members.push_back(id);
  }
  int64_t size = 0;
  for (const int id : members) size += size_of(function[id]);
  const bool fits = !flags.compile_on_demand && flags.min_cluster_size <= size && size <= flags.max_cluster_size;
  return computes && fits && !may_wait_side_by_side(function) ? members : std::vector<int>();
}

}  // namespace

Clustering find_clusters(const graph::Graph& graph, const flags::Flags& flags, int session_level,
                         std::atomic<int64_t>& fuel_spent, bool prefers_whole) {
  const int level = level_for(graph, flags, session_level);
  std::vector<std::string> reasons = refusals(graph, flags, level, fuel_spent);
  if (std::vector<int> members = prefers_whole ? all_ops(graph, flags, reasons) : std::vector<int>();
      !members.empty()) {
    for (const int id : members) reasons[id].clear();
    return {.clusters = {std::move(members)}, .reasons = std::move(reasons), .unjoined = {}, .is_whole = true};
  }
  leave_out_needless_host_calls(graph, level, reasons);

  const SizeFlow sizes(graph);
  FailureLabels labels(graph, sizes);
  // Parting two ops can put an effect behind a cluster that it was in, and leaving one out makes a new border. Each
  // round ends with more labels or fewer candidates, and nearly every graph needs one or two.
  for (;;) {
    std::vector<bool> is_candidate(graph.size());
    for (int id = 0; id < graph.size(); ++id) is_candidate[id] = reasons[id].empty();
    Clustering result = merge(graph, is_candidate, flags, level, sizes, labels);
    result.reasons = reasons;
    for (std::vector<int>& members : std::exchange(result.clusters, {})) {
      const std::string reason = reason_to_drop(members, graph, flags, level, sizes);
      for (const int id : members)
        result.reasons[id] = reason.empty() ? reason : graph[id].attribute<std::string>(ops::kHostReason, reason);
      if (reason.empty()) result.clusters.push_back(std::move(members));
    }
    if (!labels.part(result.clusters) && !leave_out_copies_to_cpu(graph, sizes, result.clusters, reasons))
      return result;
  }
}

}  // namespace xlalite::bridge
