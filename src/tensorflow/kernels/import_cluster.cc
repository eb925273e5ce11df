#include "tensorflow/kernels/import_cluster.h"

#include "base/log.h"
#include "compiler/segments.h"
#include "tensorflow/kernels/fallback.h"
#include "tensorflow/kernels/gpu_device.h"
#include "tensorflow/kernels/host_kernels.h"
#include "tensorflow/process.h"
#include "tensorflow/random_streams.h"

namespace xlalite::plugin {
namespace {

using jit::Cluster;

std::shared_ptr<Cluster> make_cluster(tf::OpKernelConstruction* context) {
  const auto name = attribute<tf::NameAttrList>(context, "function");
  ensure(context->function_library() != nullptr, "there is no function library");
  const tf::FunctionLibraryDefinition& library = *context->function_library()->GetFunctionLibraryDefinition();
  std::unique_ptr<tf::FunctionBody> body = body_of(name.name(), library, tf::AttrSlice(&name.attr()));
  const auto shapes = attribute<std::vector<tf::PartialTensorShape>>(context, "shapes");
  ImportOptions options{.cpu = is_gpu(context->device()) ? nullptr : static_cast<tf::Device*>(context->device())};
  graph::Graph function = import_graph(*body->graph, library, options);
  std::shared_ptr<Origins> origins;
  // Its segments are cut where a size comes from data, which takes shapes to tell.
  const bool has_sizes_from_data = attribute<bool>(context, "has_sizes_from_data");
  const auto may_call_kernel = [](const graph::Node& node) { return node.attributes.contains(ops::kHostKernel); };
  if (has_sizes_from_data || compiler::has_control_flow(function) ||
      std::ranges::any_of(function.nodes, may_call_kernel)) {
    for (size_t place = 0; tf::Node * argument : body->arg_nodes) {
      if (argument->output_type(0) != tf::DT_RESOURCE)
        argument->AddAttr("_output_shapes", std::vector{shapes.at(place)});
      ++place;
    }
    origins = std::make_shared<Origins>(library.ReachableDefinitions(*library.Find(name.name())),
                                        context->graph_def_version());
    options.shapes = Shapes::kInfer;
    options.kept = &origins->bodies;
    split_off_random_streams(*body->graph);
    function = import_graph(*body->graph, library, options);
    origins->number_host_calls(function);
    if (has_sizes_from_data) compiler::mark_sizes_from_data(function);
    origins->bodies.push_back(std::move(body));
  }
  note_kernel_behaviour(function, is_gpu(context->device()));

  const auto tensors = attribute<std::vector<std::string>>(context, "tensors");
  const auto weights = attribute<std::vector<int64_t>>(context, "weights");
  for (graph::Node& node : function.nodes) {
    if (node.op != "_Arg" && node.op != "_Retval") continue;
    const auto index = node.attribute<int64_t>("index");
    node.attributes["tensor"] = tensors.at(node.op == "_Arg" ? index : shapes.size() + index);
    node.attributes["is_weight"] = node.op == "_Arg" && std::ranges::binary_search(weights, index);
    if (node.op == "_Arg" && !shapes.at(index).unknown_rank()) node.outputs[0].shape = known_dims(shapes[index]);
  }
  flags::Flags flags;
  flags::parse(flags, attribute<std::string>(context, "flags"));
  // At level 2 nothing is timed. The host's clock would see only the launches.
  if (is_gpu(context->device())) flags.auto_jit = {2, 2};
  const auto cluster = attribute<std::string>(context, "cluster");
  return std::make_shared<Cluster>(process().context, cluster, std::move(function), std::move(flags),
                                   process().settings.record_for(cluster), std::move(origins));
}

}  // namespace

std::shared_ptr<Cluster> cluster_of(tf::OpKernelConstruction* context) {
  std::string name;
  try {
    name = attribute<std::string>(context, "cluster");
    return process().context.clusters.find_or_make(Hash::of(name), [&] { return make_cluster(context); });
  } catch (const std::exception& error) {
    warn_once(text("{} stays with TensorFlow: {}", name, error.what()));
    return nullptr;
  }
}

}  // namespace xlalite::plugin
