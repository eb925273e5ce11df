#include "bridge/loops_last.h"

#include <algorithm>
#include <map>

#include "bridge/candidates.h"
#include "bridge/failures.h"
#include "bridge/readiness.h"
#include "bridge/variables.h"
#include "ops/core/host_calls.h"
#include "ops/core/table.h"

namespace xlalite::bridge {
namespace {

enum class Loops : uint8_t { kNone, kCounted, kMayNeverEnd };

Loops loops_in(const graph::Graph& graph, const graph::Node& node) {
  Loops loops = Loops::kNone;
  if (is_loop(node)) loops = is_counted_loop(graph, node) ? Loops::kCounted : Loops::kMayNeverEnd;
  for (const auto& function : node.functions) {
    for (const graph::Node& inner : function->nodes) loops = std::max(loops, loops_in(*function, inner));
  }
  return loops;
}

// Which nodes of TensorFlow's graph a loop can wait for, and still run just when it did.
class SafeWaits {
 public:
  explicit SafeWaits(const graph::Graph& graph)
      : graph_(graph),
        frames_(graph),
        predicates_(liveness_predicates(graph, frames_)),
        waits_(waits_of(graph, frames_)),
        runs_(nodes_that_run(graph)),
        follows_a_frame_(graph.size()) {
    for (int id = 0; id < graph.size(); ++id) {
      follows_a_frame_[id] = is_op(graph[id], "Exit") || std::ranges::any_of(predecessors(graph[id]), [&](int from) {
                               return bool{follows_a_frame_[from]};
                             });
    }
  }

  // What follows a frame may depend on the loop through a back edge, which no stage shows.
  bool allow(int first, int loop) const {
    return runs_[first] && !follows_a_frame_[first] && graph_[first].device == graph_[loop].device &&
           frames_.of_results[first] == frames_.of_results[loop] && predicates_[first] == predicates_[loop] &&
           (waits_[first] == 0 || waits_[first] == waits_[loop]);
  }

 private:
  const graph::Graph& graph_;
  Frames frames_;
  std::vector<int> predicates_;
  std::vector<int> waits_;
  std::vector<bool> runs_;
  std::vector<bool> follows_a_frame_;
};

// Those behind a product or a convolution. In TensorFlow, a short loop has ended before such an op fails.
std::vector<bool> late_nodes(const graph::Graph& graph) {
  std::vector<bool> is_late(graph.size());
  for (int id = 0; id < graph.size(); ++id) {
    const ops::OpRule* rule = ops::rule_of(graph[id]);
    is_late[id] = (rule != nullptr && rule->work == ops::Work::kHeavy) ||
                  std::ranges::any_of(predecessors(graph[id]), [&](int from) { return bool{is_late[from]}; });
  }
  return is_late;
}

// Orders the nodes with at least such loops. A node's stage is the number of those on the longest way to it. Nothing in
// a loop's own stage waits for that loop.
graph::Graph with_last(graph::Graph graph, Loops least, Runs runs) {
  std::vector<bool> is_last;
  for (const graph::Node& node : graph.nodes) is_last.push_back(loops_in(graph, node) >= least);
  if (std::ranges::count(is_last, true) == 0) return graph;
  const std::vector<Risk> risks = risks_of(graph, SizeFlow(graph));
  const std::vector<Stake> stakes = stakes_of(graph);
  const auto goes_first = [&](int id) {
    if (runs == Runs::kInTensorFlow) return risks[id] == Risk::kValues;
    if (runs == Runs::kAsSteps) return risks[id] != Risk::kNone || stakes[id] != Stake::kNone;
    const ops::OpRule* rule = ops::rule_of(graph[id]);
    return (risks[id] == Risk::kValues && (rule == nullptr || !rule->writes)) || ops::has_host_effects(graph[id]);
  };
  std::vector<int> stages(graph.size());
  std::map<int, std::vector<int>> first_by_stage;
  for (int id = 0; id < graph.size(); ++id) {
    for (const int from : predecessors(graph[id])) {
      if (from < id) stages[id] = std::max(stages[id], stages[from] + (is_last[from] ? 1 : 0));
    }
    if (!is_last[id] && goes_first(id)) first_by_stage[stages[id]].push_back(id);
  }
  const std::vector<bool> is_late = late_nodes(graph);
  std::optional<SafeWaits> safe_waits;
  if (runs == Runs::kInTensorFlow) safe_waits.emplace(graph);
  for (int id = 0; id < graph.size(); ++id) {
    if (!is_last[id]) continue;
    const bool keeps_its_effects = least == Loops::kCounted && stakes[id] != Stake::kNone;
    std::ranges::copy_if(
        first_by_stage[stages[id]], std::back_inserter(graph.nodes[id].control_inputs), [&](int first) {
          return (!keeps_its_effects || !is_late[first]) && (!safe_waits || safe_waits->allow(first, id));
        });
  }
  return sorted(std::move(graph));
}

}  // namespace

bool may_never_end(const graph::Graph& graph, const graph::Node& node) {
  return loops_in(graph, node) == Loops::kMayNeverEnd;
}

// A loop that may never end also waits for the counted loops beside it, and for what follows from those.
graph::Graph with_loops_last(graph::Graph graph, Runs runs) {
  return with_last(with_last(std::move(graph), Loops::kMayNeverEnd, runs), Loops::kCounted, runs);
}

}  // namespace xlalite::bridge
