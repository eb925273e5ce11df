#include "exporter/stand_ins.h"

#include <algorithm>

#include "exporter/string_ops.h"
#include "ops/core/kernel_behaviour.h"
#include "ops/core/table.h"

namespace xlalite::exporter {
namespace {

// clang-format off
constexpr std::string_view kOpsThatOnlyMove[] = {
    "Assert", "Bitcast", "BroadcastTo", "Concat", "ConcatV2", "Const", "DynamicPartition", "DynamicStitch",
    "EmptyTensorList", "EnsureShape", "Equal", "ExpandDims", "Fill", "Gather", "GatherNd", "GatherV2", "Identity",
    "IdentityN", "ListDiff", "MirrorPad", "NotEqual", "OneHot", "OptionalFromValue", "OptionalGetValue", "Pack",
    "Pad", "PadV2", "PlaceholderWithDefault", "PreventGradient", "RaggedGather", "RaggedTensorToSparse",
    "RaggedTensorToTensor", "RandomShuffle", "Rank", "ReadVariableOp", "Reshape", "ResourceGather",
    "ResourceGatherNd", "Reverse", "ReverseSequence", "ReverseV2", "Roll", "Select", "SelectV2", "Shape", "ShapeN",
    "Size", "Slice", "Snapshot", "SparseConcat", "SparseFillEmptyRows", "SparseReorder", "SparseSlice",
    "SparseToDense", "Split", "SplitV", "Squeeze", "StatelessShuffle", "StopGradient", "StridedSlice",
    "TensorScatterUpdate", "Tile", "Transpose", "Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2",
    "Unpack", "ZerosLike", "_Arg", "_Retval"};
// clang-format on

bool takes_stand_ins(const graph::Node& node) {
  return std::ranges::count(kOpsThatOnlyMove, node.op) > 0 || node.op.starts_with("TensorList") ||
         node.op == "Dequantize";
}

void adapt(graph::Node& node, model::Strings& strings) {
  if (!takes_stand_ins(node)) {
    if (node.functions.empty() && !ops::is_host_call(node) && ops::rule_for(node.op) != nullptr)
      node.attributes.emplace(ops::kHostRefusal, std::string("the op is not supported for strings or quantised types"));
    return;
  }
  // An export follows Dequantize's definition also where oneDNN has an answer of its own.
  for (const char* key : {ops::kHostKernel, ops::kHostReason, ops::kHostRefusal, ops::kStoredType, ops::kRunsInOneDnn})
    node.attributes.erase(key);
  if (!node.attributes.contains(kStrings)) return;
  Literal ids(DType::kI64, node.attribute<Dims>("shape"));
  for (int64_t place = 0; const std::string& one : node.attribute<std::vector<std::string>>(kStrings))
    ids.set(place++, Scalar::from_int(DType::kI64, strings.id_of_copy(one)));
  node.attributes = {{"value", std::move(ids)}};
}

}  // namespace

void use_stand_ins(graph::Graph& function, model::Strings& strings, ServedOps& served) {
  edit_nodes(function, served, [&](NodeEditor& edit) { return string_op_results(edit, strings); });
  for (graph::Node& node : function.nodes) {
    if (node.attributes.contains(kHasStandIns)) adapt(node, strings);
    edit_functions(node, [&](graph::Graph& inner) { use_stand_ins(inner, strings, served); });
  }
}

}  // namespace xlalite::exporter
