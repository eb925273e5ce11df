#include "bridge/gpu_policy.h"

#include <algorithm>

#include "ops/core/table.h"

namespace xlalite::bridge {
namespace {

bool is_any_of(std::string_view op, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, op) != names.end();
}

bool is_constant_within(const graph::Node& node, int64_t least, int64_t most) {
  if (node.op != "Const" || !node.attributes.contains("value")) return false;
  const auto value = node.attribute<Literal>("value");
  for (int64_t at = 0; at < value.size(); ++at) {
    if (value.at(at).as_int() < least || value.at(at).as_int() > most) return false;
  }
  return true;
}

// The gradient of a mean divides by the maximum of a size and 1.
bool is_positive(const graph::Graph& graph, graph::Port port) {
  const graph::Node& node = graph[port.node];
  return is_constant_within(node, 1, INT64_MAX) ||
         (node.op == "Maximum" &&
          std::ranges::any_of(node.inputs, [&](graph::Port input) { return is_positive(graph, input); }));
}

bool has_errors_from_data(const graph::Graph& graph, const graph::Node& node) {
  const DType result = node.outputs.empty() ? DType::kOpaque : node.outputs[0].type;
  if (is_any_of(node.op, {"Div", "FloorDiv", "FloorMod", "Mod", "RealDiv", "TruncateDiv", "TruncateMod", "Pow"}))
    return is_integer(result) && !is_positive(graph, node.inputs.at(1));
  if (node.op == "Cast")
    return is_float(graph[node.inputs.at(0)].type) && is_integer(result) && !kSizeTypes.contains(result);
  return is_any_of(node.op, {"InvertPermutation", "ReverseSequence", "ResourceApplyFtrl", "ResourceApplyFtrlV2",
                             "ResourceApplyProximalAdagrad"});
}

bool is_within_cudnns_limits(const graph::Node& lrn) {
  const auto radius = lrn.attribute<int64_t>("depth_radius", 5);
  return radius > 0 && radius <= 7 && lrn.attribute<double>("beta", 0.5) >= 0.01 &&
         lrn.attribute<double>("bias", 1) >= 1e-5;
}

// Empty unless TensorFlow's kernel for GPUs has answers that a lowering cannot follow.
std::string unknown_rule_of(const graph::Graph& graph, const graph::Node& node) {
  if (node.op == "MaxPool3DGrad") return "cuDNN does not say which cell of a tie gets the gradient";
  if (node.op == "LRNGrad") return "cuDNN does not say how far a NaN spreads in it";
  if (node.op == "LRN" && !is_within_cudnns_limits(node)) return "cuDNN refuses its attributes";
  if (node.op == "_FusedBatchNormEx" && node.attribute<bool>("is_training"))
    return "cuDNN keeps data of its own for its gradient";
  if (node.op == "Cast" && node.attribute<bool>("Truncate", false))
    return "only some of TensorFlow's kernels for GPUs truncate";
  constexpr int64_t kMostExponent = 63;
  if (node.op == "Pow" && is_integer(node.outputs.at(0).type) &&
      !is_constant_within(graph[node.inputs.at(1).node], 1, kMostExponent))
    return "some of TensorFlow's kernels for GPUs read only six bits of an exponent";
  return "";
}

bool is_faster_in_tensorflow(const graph::Graph& graph, const graph::Node& node) {
  if (node.op == "TopKV2") {
    constexpr int64_t kMostResults = 128;  // Our kernel takes a round for each, and TensorFlow's sorts.
    const graph::Node& k = graph[node.inputs.at(1).node];
    return k.op == "Const" && !is_constant_within(k, 0, kMostResults);
  }
  if (node.op != "ResourceStridedSliceAssign") return false;
  constexpr int64_t kMostElements = 1 << 20;  // We write the whole variable. This many take as long as a launch.
  const std::optional<Dims>& shape = graph[node.inputs.at(0)].shape;
  return shape && (std::ranges::count(*shape, graph::ValueType::kOpen) > 0 || element_count(*shape) > kMostElements);
}

}  // namespace

std::string gpu_refusal_of(const graph::Graph& graph, const SizeFlow& sizes, int id) {
  const graph::Node& node = graph[id];
  const ops::OpRule& rule = *ops::rule_of(node);
  const bool is_on_variables = node.op.ends_with("VariableOp") || node.op.starts_with("ResourceApply");
  // The gradient of a sum gathers and stitches sizes. The CPU does that, with no kernel.
  const bool is_on_sizes = is_any_of(node.op, {"DynamicStitch", "GatherV2"}) && sizes.follows_from_shapes(id) &&
                           kSizeTypes.contains(node.outputs.at(0).type);
  if (ops::runs_as_step(node) || (rule.categories == ops::kNoCategory && !is_on_variables && !is_on_sizes))
    return "on a GPU, only FUSIBLE ops and dense updates of variables are compiled";
  if (ops::has_complex_values(graph, node)) return "on a GPU, no complex numbers are compiled";
  if (has_errors_from_data(graph, node)) return "its errors depend on data, and no launch waits for the GPU";
  if (std::string reason = unknown_rule_of(graph, node); !reason.empty()) return reason;
  if (rule.handles.contains(0, node.inputs.size()) &&
      node.attribute<DType>("dtype", node.attribute<DType>("T", DType::kF32)) == DType::kI32)
    return "TensorFlow keeps an int32 variable on the CPU";
  if (is_faster_in_tensorflow(graph, node)) return "TensorFlow's own kernel is faster";
  for (int place = 0; const graph::Port input : node.inputs) {
    const bool sets_sizes =
        rule.sizes.contains(place, node.inputs.size()) || rule.constants.contains(place, node.inputs.size());
    ++place;
    if (sets_sizes && graph[input].type != DType::kI32 && graph[input.node].op != "Const")
      return "it takes a size from the GPU's memory";
  }
  return "";
}

}  // namespace xlalite::bridge
