#include "tensorflow/rewrite/capture.h"

#include "bridge/candidates.h"
#include "exporter/stand_ins.h"
#include "ops/control/totals.h"
#include "tensorflow/control.h"
#include "tensorflow/core/framework/device.h"
#include "tensorflow/kernels/kernel_behaviour.h"
#include "tensorflow/random_streams.h"

namespace xlalite::plugin {
namespace {

bool has_stand_in(tf::DataType type) { return exported_type(type) != dtype_of(type); }

tf::Tensor value_of_constant(const graph::Node& node) {
  tf::Tensor value;
  ensure(value.FromProto(static_cast<const tf::Node*>(node.origin)->attrs().Find("value")->tensor()),
         "the constant {} is damaged", node.name);
  return value;
}

// A large constant of the outermost function gets no value here, and so becomes a weight.
void keep_value_of_stand_in(graph::Node& node, bool is_outermost) {
  constexpr int64_t kMostCopiedElements = 1024;
  const tf::Tensor value = value_of_constant(node);
  if (is_outermost && value.NumElements() > kMostCopiedElements) return;
  const Dims dims = known_dims(value.shape()).value();
  if (value.dtype() == tf::DT_STRING) {
    const auto* strings = value.flat<tf::tstring>().data();
    node.attributes[exporter::kStrings] = std::vector<std::string>(strings, strings + value.NumElements());
    node.attributes["shape"] = dims;
  } else {
    node.attributes["value"] = Literal(node.outputs[0].type, dims, value.data());
  }
}

void mark_stand_ins(graph::Graph& function, bool is_outermost) {
  for (graph::Node& node : function.nodes) {
    exporter::edit_functions(node, [](graph::Graph& inner) { mark_stand_ins(inner, /*is_outermost=*/false); });
    const tf::Node& origin = *static_cast<const tf::Node*>(node.origin);
    bool has_some = std::ranges::any_of(origin.input_types(), has_stand_in);
    for (int index = 0; index < origin.num_outputs(); ++index) {
      node.outputs[index].type = exported_type(origin.output_type(index));
      has_some |= has_stand_in(origin.output_type(index));
    }
    for (const auto& [key, value] : origin.def().attr()) {
      if (value.value_case() != tf::AttrValue::kType || !has_stand_in(value.type())) continue;
      node.attributes[key] = exported_type(value.type());
      has_some = true;
    }
    if (has_some) node.attributes[exporter::kHasStandIns] = true;
    if (has_some && origin.IsConstant()) keep_value_of_stand_in(node, is_outermost);
  }
}

}  // namespace

DType exported_type(tf::DataType type) {
  return type == tf::DT_STRING ? DType::kI64 : stored_type_of(type).value_or(dtype_of(type));
}

void CapturedGraph::take(tf::Graph& source, const tf::FunctionLibraryDefinition& library, tf::Device* cpu,
                         int parameters) {
  FunctionBodies bodies;
  split_off_random_streams(source);
  graph::Graph graph = import_graph(source, library, {.shapes = Shapes::kInfer, .cpu = cpu, .kept = &bodies});
  mark_stand_ins(graph, /*is_outermost=*/true);
  note_kernel_behaviour(graph, /*is_on_gpu=*/false);
  ops::mark_totals(graph, /*may_check=*/false);
  // Grappler drops those that nothing reads.
  std::vector<bool> is_there(parameters);
  for (const graph::Node& node : graph.nodes) {
    if (node.op == "_Arg") is_there.at(node.attribute<int64_t>("index")) = true;
  }
  int64_t index = 0;
  for (; index < parameters; ++index) {
    if (!is_there[index])
      graph.nodes.push_back(
          {.name = text("unread_{}", index), .op = "_Arg", .outputs = {{}}, .attributes = {{"index", index}}});
  }
  for (graph::Node& node : graph.nodes) {
    const bool has_value = bridge::is_copied(node) || node.attributes.contains(exporter::kStrings);
    if (node.op != "Const" || has_value || node.outputs[0].type == DType::kOpaque) continue;
    constants.push_back(value_of_constant(node));
    node = {.name = node.name, .op = "_Arg", .outputs = node.outputs, .attributes = {{"index", index++}}};
  }
  function = std::move(graph);
}

void move_to_cpu(tf::Graph& graph, tf::FunctionLibraryDefinition& library, const tf::Device& cpu) {
  std::vector<tf::FunctionDef> functions;
  for (tf::Node* node : graph.op_nodes()) {
    node->set_requested_device(cpu.name());
    if (node->has_assigned_device_name()) node->set_assigned_device_name(cpu.name());
    for_each_inner_function(node->def(), library, [&](const tf::FunctionDef& function) {
      const auto has_a_device = [](const tf::NodeDef& inner) { return !inner.device().empty(); };
      if (std::ranges::any_of(function.node_def(), has_a_device)) functions.push_back(function);
    });
  }
  for (tf::FunctionDef& function : functions) {
    for (tf::NodeDef& node : *function.mutable_node_def()) node.clear_device();
    replace_function(library, function);
  }
}

}  // namespace xlalite::plugin
