#include "tensorflow/rewrite/capture.h"

#include "bridge/candidates.h"
#include "tensorflow/kernels/host_kernels.h"

namespace xlalite::plugin {

void CapturedGraph::take(const tf::Graph& source, const tf::FunctionLibraryDefinition& library, tf::Device* cpu) {
  graph::Graph graph = import_graph(source, library, {Shapes::kInfer, cpu});
  note_kernel_behaviour(graph, false);
  auto index = std::ssize(border_of(graph, "_Arg"));
  for (graph::Node& node : graph.nodes) {
    if (node.op != "Const" || bridge::is_copied(node) || node.outputs[0].type == DType::kOpaque) continue;
    const tf::TensorProto& value = static_cast<const tf::Node*>(node.origin)->attrs().Find("value")->tensor();
    ensure(constants.emplace_back().FromProto(value), "the constant {} is damaged", node.name);
    node = {.name = node.name, .op = "_Arg", .outputs = node.outputs, .attributes = {{"index", index++}}};
  }
  function = std::move(graph);
}

}  // namespace xlalite::plugin
