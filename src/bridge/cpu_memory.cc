#include "bridge/cpu_memory.h"

#include <algorithm>

#include "bridge/candidates.h"
#include "ops/core/table.h"

namespace xlalite::bridge {
namespace {

constexpr int kInNoGpuCluster = -1;

bool has_on_cpu(const graph::Node& node, const char* side, int place) {
  return !graph::is_gpu(node.device) || std::ranges::count(node.attribute<Dims>(side, Dims()), place) > 0;
}

// Whether the op makes size expressions of size expressions, whatever their values. A quotient depends on signs, and a
// slice on its bounds, so those may need a kernel.
bool keeps_size_expressions(const graph::Graph& graph, const graph::Node& node) {
  const ops::OpRule& rule = *ops::rule_of(node);
  if (rule.work < ops::Work::kSizeMath || node.op.ends_with("Div") || node.op.ends_with("Mod")) return false;
  const auto is_constant = [&](graph::Port input) { return is_copied(graph[input.node]); };
  if (node.op.ends_with("Slice") && !std::ranges::all_of(std::span(node.inputs).subspan(1), is_constant)) return false;
  return std::ranges::all_of(node.outputs, [](const auto& output) { return kSizeTypes.contains(output.type); });
}

// For each node, whether its cluster computes it with no kernel.
std::vector<bool> computed_by_cpu(const graph::Graph& graph, const SizeFlow& sizes,
                                  const std::vector<int>& cluster_of) {
  std::vector<bool> is_computed(graph.size());
  for (int id = 0; id < graph.size(); ++id) {
    const graph::Node& node = graph[id];
    if (!sizes.follows_from_shapes(id)) continue;
    const auto is_at_hand = [&](graph::Port input) {
      return is_computed[input.node] && (cluster_of[input.node] == cluster_of[id] || is_copied(graph[input.node]));
    };
    is_computed[id] = ops::rule_of(node)->work == ops::Work::kShapeOnly ||
                      (keeps_size_expressions(graph, node) && std::ranges::all_of(node.inputs, is_at_hand));
  }
  return is_computed;
}

class GpuBorders {
 public:
  GpuBorders(const graph::Graph& graph, const std::vector<std::vector<int>>& clusters,
             std::vector<std::string>& reasons)
      : graph_(graph), reasons_(reasons), cluster_of_(graph.size(), kInNoGpuCluster) {
    for (int cluster = 0; cluster < std::ssize(clusters); ++cluster) {
      if (!graph::is_gpu(graph[clusters[cluster].at(0)].device)) continue;
      for (const int id : clusters[cluster]) cluster_of_[id] = cluster;
    }
  }

  bool have_moved() const { return have_moved_; }

  // Forwards, since the result of such a reader may be an int32 on the GPU too.
  void leave_out_readers_of_the_gpu() {
    for (int id = 0; id < graph_.size(); ++id) {
      for (int place = 0; place < std::ssize(graph_[id].inputs) && is_clustered(id); ++place) {
        const graph::Port input = graph_[id].inputs[place];
        if (graph_[input].type != DType::kI32 || !crosses_a_border(input, id)) continue;
        if (!has_on_cpu(graph_[input.node], kCpuOutputs, input.index) && !has_on_cpu(graph_[id], kCpuInputs, place))
          leave_out(id, "its int32 input is on the GPU, and a cluster would wait to copy that to the CPU");
      }
    }
  }

  // Backwards, since TensorFlow's kernel of such an op wants its own inputs on the CPU.
  void leave_out_work_of_the_cpu(const SizeFlow& sizes) {
    const std::vector<bool> is_computed = computed_by_cpu(graph_, sizes, cluster_of_);
    for (int id = graph_.size() - 1; id >= 0; --id) {
      for (int place = 0; place < std::ssize(graph_[id].inputs); ++place) {
        const graph::Port input = graph_[id].inputs[place];
        if (!is_clustered(input.node) || !crosses_a_border(input, id)) continue;
        const bool is_int32 = graph_[input].type == DType::kI32;
        const bool is_wanted = is_clustered(id) ? is_int32 : has_on_cpu(graph_[id], kCpuInputs, place);
        const bool is_given = is_int32 && is_computed[input.node];
        if (is_wanted && !is_given && has_on_cpu(graph_[input.node], kCpuOutputs, input.index))
          leave_out(input.node, "TensorFlow computes it on the CPU, where its result is needed");
      }
    }
  }

 private:
  bool is_clustered(int id) const { return cluster_of_[id] != kInNoGpuCluster; }

  bool crosses_a_border(graph::Port input, int reader) const {
    return cluster_of_[input.node] != cluster_of_[reader] && !is_copied(graph_[input.node]);
  }

  void leave_out(int id, std::string reason) {
    cluster_of_[id] = kInNoGpuCluster;
    reasons_[id] = std::move(reason);
    have_moved_ = true;
  }

  const graph::Graph& graph_;
  std::vector<std::string>& reasons_;
  std::vector<int> cluster_of_;
  bool have_moved_ = false;
};

}  // namespace

std::vector<int> results_on_cpu(const graph::Graph& function) {
  const std::vector<bool> is_computed =
      computed_by_cpu(function, SizeFlow(function), std::vector<int>(function.size()));
  std::vector<int> places;
  for (int place = 0; const int id : border_of(function, "_Retval")) {
    const graph::Port result = function[id].inputs.at(0);
    if (function[result].type == DType::kI32 && is_computed[result.node]) places.push_back(place);
    ++place;
  }
  return places;
}

bool leave_out_copies_to_cpu(const graph::Graph& graph, const SizeFlow& sizes,
                             const std::vector<std::vector<int>>& clusters, std::vector<std::string>& reasons) {
  const auto is_on_gpu = [&](const std::vector<int>& members) { return graph::is_gpu(graph[members.at(0)].device); };
  if (std::ranges::none_of(clusters, is_on_gpu)) return false;
  GpuBorders borders(graph, clusters, reasons);
  borders.leave_out_readers_of_the_gpu();
  borders.leave_out_work_of_the_cpu(sizes);
  return borders.have_moved();
}

}  // namespace xlalite::bridge
