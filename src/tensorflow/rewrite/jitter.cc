#include <algorithm>
#include <cstring>

#include "tensorflow/core/graph/node_builder.h"
#include "tensorflow/rewrite/passes.h"

namespace xlalite::plugin {
namespace {

absl::Status add_to_output(tf::Graph& graph, tf::Node& node, int output, double amount) {
  const tf::DataType type = node.output_type(output);
  if (!is_float(dtype_of(type))) {
    return absl::InvalidArgumentError(
        text("tf_introduce_floating_point_jitter_to_tensors: {}:{} holds no floats", node.name(), output));
  }
  tf::Tensor value(type, {});
  const uint64_t bits = Scalar::from_double(dtype_of(type), amount).bits();
  std::memcpy(value.data(), &bits, value.TotalBytes());
  const std::vector<const tf::Edge*> edges(node.out_edges().begin(), node.out_edges().end());
  const auto builder = [&](const char* op) {
    return tf::NodeBuilder(graph.NewName(node.name() + "/jitter"), op).Device(node.requested_device());
  };
  tf::Node* constant = nullptr;
  tf::Node* sum = nullptr;
  // The control edge puts the constant in the node's loop.
  TF_RETURN_IF_ERROR(
      builder("Const").Attr("dtype", type).Attr("value", value).ControlInput(&node).Finalize(&graph, &constant));
  TF_RETURN_IF_ERROR(builder("AddV2").Input(&node, output).Input(constant).Finalize(&graph, &sum));
  for (const tf::Edge* edge : edges) {
    if (edge->src_output() == output) TF_RETURN_IF_ERROR(graph.UpdateEdge(sum, 0, edge->dst(), edge->dst_input()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status add_jitter(tf::Graph& graph, const flags::Flags& flags) {
  const flags::Names& names = flags.jitter_tensors;
  for (const auto& [name, node] : graph.BuildNodeNameIndex()) {
    for (int output = 0; output < node->num_outputs(); ++output) {
      const bool is_named = std::ranges::count(names, text("{}:{}", name, output)) > 0 ||
                            (output == 0 && std::ranges::count(names, name) > 0);
      if (is_named) TF_RETURN_IF_ERROR(add_to_output(graph, *node, output, flags.jitter_amount));
    }
  }
  return absl::OkStatus();
}

}  // namespace xlalite::plugin
