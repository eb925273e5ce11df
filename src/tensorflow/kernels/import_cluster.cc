#include "tensorflow/kernels/import_cluster.h"

#include "base/log.h"
#include "compiler/segments.h"
#include "ops/control/totals.h"
#include "tensorflow/cluster_graph.h"
#include "tensorflow/control.h"
#include "tensorflow/kernels/gpu_device.h"
#include "tensorflow/kernels/kernel_behaviour.h"
#include "tensorflow/kernels/origins.h"
#include "tensorflow/process.h"
#include "tensorflow/random_streams.h"

namespace xlalite::plugin {
namespace {

using jit::Cluster;

std::shared_ptr<Cluster> make_cluster(const tf::NodeDef& op, tf::DeviceBase* device, int graph_version) {
  const auto cluster = attribute<std::string>(op, "cluster");
  const std::shared_ptr<report::ClusterRecord> record = process().settings.record_for(cluster);
  const PhaseClock clock(record ? &record->setup_phases : nullptr);
  PhaseClock::begin("make ops");
  const auto origins = std::make_shared<Origins>();
  origins->graph_version = graph_version;
  origins->graph = decode_cluster(op, origins->library);
  tf::Graph& body = *origins->graph;
  const auto shapes = attribute<std::vector<tf::PartialTensorShape>>(op, "shapes");
  ImportOptions options{.cpu = is_gpu(device) ? nullptr : static_cast<tf::Device*>(device)};
  // Its segments are cut where a size comes from data, which takes shapes to tell.
  const bool has_sizes_from_data = attribute<bool>(op, "has_sizes_from_data");
  const bool has_steps = has_sizes_from_data || has_functions(body);
  graph::Graph function = has_steps ? graph::Graph() : import_graph(body, origins->library, options);
  const auto may_call_kernel = [](const graph::Node& node) { return node.attributes.contains(ops::kHostKernel); };
  if (has_steps || compiler::has_control_flow(function) || std::ranges::any_of(function.nodes, may_call_kernel)) {
    for (tf::Node* node : body.op_nodes()) {
      if (node->IsArg() && node->output_type(0) != tf::DT_RESOURCE)
        node->AddAttr("_output_shapes", std::vector{shapes.at(node->attrs().Find("index")->i())});
    }
    options.shapes = Shapes::kInfer;
    options.kept = &origins->bodies;
    split_off_random_streams(body);
    function = import_graph(body, origins->library, options);
    if (has_sizes_from_data) compiler::mark_sizes_from_data(function);
    ops::mark_totals(function, /*may_check=*/true);
  }
  note_kernel_behaviour(function, is_gpu(device));
  if (!is_gpu(device)) origins->number_host_calls(function);

  const auto tensors = attribute<std::vector<std::string>>(op, "tensors");
  const auto weights = attribute<std::vector<int64_t>>(op, "weights");
  for (graph::Node& node : function.nodes) {
    if (node.op != "_Arg" && node.op != "_Retval") continue;
    const auto index = node.attribute<int64_t>("index");
    node.attributes["tensor"] = tensors.at(node.op == "_Arg" ? index : shapes.size() + index);
    node.attributes["is_weight"] = node.op == "_Arg" && std::ranges::binary_search(weights, index);
    if (node.op == "_Arg" && !shapes.at(index).unknown_rank()) node.outputs[0].shape = known_dims(shapes[index]);
  }
  flags::Flags flags;
  flags::parse(flags, attribute<std::string>(op, "flags"));
  return std::make_shared<Cluster>(process().context, cluster, std::move(function), std::move(flags), record, origins);
}

}  // namespace

std::shared_ptr<Cluster> cluster_of(const tf::NodeDef& op, tf::DeviceBase* device, int graph_version) {
  std::string name;
  try {
    name = attribute<std::string>(op, "cluster");
    return process().context.clusters.find_or_make(Hash::of(name),
                                                   [&] { return make_cluster(op, device, graph_version); });
  } catch (const std::exception& error) {
    warn_once(text("{} stays with TensorFlow: {}", name, error.what()));
    return nullptr;
  }
}

}  // namespace xlalite::plugin
