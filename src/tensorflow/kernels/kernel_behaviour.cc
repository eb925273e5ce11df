#include "tensorflow/kernels/kernel_behaviour.h"

#include <algorithm>
#include <map>

#include "ops/core/kernel_behaviour.h"
#include "tensorflow/convert.h"
#include "tensorflow/core/common_runtime/graph_runner.h"
#include "tensorflow/core/graph/node_builder.h"
#include "tensorflow/core/util/util.h"

namespace xlalite::plugin {
namespace {

// One less than a power of two, so that the tail is one element short of a vector of any width.
constexpr int64_t kProbeLength = 255;

Literal cast_by_tensorflow(const Literal& values, DType to) {
  tf::Tensor tensor(tensorflow_type(values.type()), {values.size()});
  std::ranges::copy(values.bytes(), static_cast<char*>(tensor.data()));
  tf::Graph graph(tf::OpRegistry::Global());
  tf::Node* node = nullptr;
  throw_if_failed(
      tf::NodeBuilder("x", "Const").Attr("dtype", tensor.dtype()).Attr("value", tensor).Finalize(&graph, &node));
  throw_if_failed(tf::NodeBuilder("y", "Cast").Input(node).Attr("DstT", tensorflow_type(to)).Finalize(&graph, &node));
  tf::GraphRunner runner(tf::Env::Default());
  std::vector<tf::Tensor> results;
  throw_if_failed(runner.Run(&graph, nullptr, {}, {"y"}, &results));
  return {to, values.dims(), results.at(0).data()};
}

// C++ leaves open what becomes of a float that an integer cannot hold, and builds of TensorFlow differ. So we ask.
std::optional<int64_t> saturating_lanes(DType from, DType to) {
  // Each is exact in its type, and wraps to no end of an integer's range.
  const double large = from == DType::kF16 ? 65504 : 70144;
  const double ends[] = {size_of(to) == 1 ? 300 : large, size_of(to) == 1 ? -300.0 : -40192.0};
  Literal values(from, {kProbeLength});
  for (int64_t i = 0; i < kProbeLength; ++i) values.set(i, Scalar::from_double(from, ends[i % 2]));
  const Literal actual = cast_by_tensorflow(values, to);
  for (int64_t lanes = 0; lanes <= kProbeLength; lanes = std::max<int64_t>(2 * lanes, 2)) {
    Literal expected(to, values.dims());
    for (int64_t i = 0; i < kProbeLength; ++i) {
      const bool saturates = lanes > 0 && i <= kProbeLength - lanes;
      const double clamped = std::clamp(ends[i % 2], Scalar::lowest(to).as_double(), Scalar::highest(to).as_double());
      expected.set(i, Scalar::from_double(DType::kI32, saturates ? clamped : ends[i % 2]).cast(to));
    }
    if (actual == expected) return lanes;
  }
  return std::nullopt;
}

}  // namespace

void note_kernel_behaviour(graph::Graph& function, bool is_on_gpu) {
  std::map<std::pair<DType, DType>, std::optional<int64_t>> known;
  for (graph::Node& node : function.nodes) {
    for (std::shared_ptr<const graph::Graph>& inner : node.functions) {
      graph::Graph noted = *inner;
      note_kernel_behaviour(noted, is_on_gpu);
      inner = std::make_shared<const graph::Graph>(std::move(noted));
    }
    if (node.op.starts_with("FusedBatchNorm") && !tf::IsMKLEnabled() && !is_on_gpu)
      node.attributes[ops::kLeavesReserveUnset] = true;
    const bool is_window = node.attributes.contains("strides") && node.attributes.contains("padding");
    if ((is_window || node.op == "Softmax" || node.op == "Dequantize") && tf::IsMKLEnabled() && !is_on_gpu)
      node.attributes[ops::kRunsInOneDnn] = true;
#ifdef __aarch64__
    if (!is_on_gpu && std::ranges::count(ops::kOpsThatDifferOnArm, node.op) > 0) node.attributes[ops::kIsForArm] = true;
#endif
    if (node.op != "Cast") continue;
    const std::pair types(node.attribute<DType>("SrcT"), node.attribute<DType>("DstT"));
    if (!is_float(types.first) || !is_integer(types.second) || size_of(types.second) > 2) continue;
    if (!known.contains(types)) known[types] = saturating_lanes(types.first, types.second);
    if (const std::optional<int64_t> lanes = known[types]) node.attributes[ops::kSaturatingLanes] = *lanes;
  }
}

}  // namespace xlalite::plugin
