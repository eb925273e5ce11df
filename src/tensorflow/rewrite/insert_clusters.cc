#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "bridge/bridge.h"
#include "bridge/collectives.h"
#include "bridge/cpu_memory.h"
#include "bridge/size_flow.h"
#include "tensorflow/cluster_graph.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/graph/algorithm.h"
#include "tensorflow/kernels/gpu_device.h"
#include "tensorflow/rewrite/passes.h"

namespace xlalite::plugin {
namespace {

using NodesByName = absl::flat_hash_map<std::string_view, tf::Node*>;

void remove_nodes(tf::Graph& graph, const std::vector<tf::Node*>& nodes) {
  for (tf::Node* node : nodes) {
    if (node != nullptr) graph.RemoveNode(node);
  }
}

bool has_effects(const graph::Graph& function) {
  return std::ranges::any_of(function.nodes,
                             [](const graph::Node& node) { return node.is_stateful && node.op != "ReadVariableOp"; });
}

bool is_ours(const graph::Node& node) { return node.op == bridge::kCompileOp || node.op == bridge::kRunOp; }

// TensorFlow's executor starts a task for each argument that has a reader, which takes a third of the call of a small
// model. So our ops take those that they alone read from the call's frame. Returns their places in it, by node.
std::map<int, int64_t> frame_places(const graph::Graph& graph, int parameters) {
  constexpr size_t kLeastArguments = 8;
  std::map<int, int64_t> places;
  std::set<int64_t> indices;
  for (int id = 0; id < graph.size(); ++id) {
    // Each device gets a frame of its own, with other places.
    if (graph[id].device != graph[0].device || graph[id].attributes.contains("sub_index")) return {};
    if (graph[id].op == "_Arg") indices.insert(places[id] = graph[id].attribute<int64_t>("index"));
  }
  if (std::ssize(indices) != parameters || places.size() != indices.size()) return {};
  for (const graph::Node& node : graph.nodes) {
    for (const int from : is_ours(node) ? node.control_inputs : predecessors(node)) places.erase(from);
  }
  return places.size() < kLeastArguments ? std::map<int, int64_t>() : places;
}

// Edges of the graph order it, so it needs no tokens for that.
std::string serialized_collective(const tf::Node& original) {
  tf::NodeDef node = original.def();
  node.mutable_input()->Clear();
  for (int place = 0; place < bridge::kCollectiveOperands; ++place) node.add_input(text("operand_{}", place));
  (*node.mutable_attr())["Nordering_token"].set_i(0);
  return node.SerializeAsString();
}

// A result that a kernel computes stays on the GPU even if it is an int32, since bringing it back would wait.
void mark_cpu_memory(const graph::Graph& body, const tf::DataTypeVector& inputs, tf::NodeDef& definition) {
  std::vector<int32_t> on_cpu;
  for (int place = 0; place < std::ssize(inputs); ++place) {
    if (is_kept_on_cpu(inputs[place])) on_cpu.push_back(place);
  }
  tf::AddNodeAttr("_input_hostmem", on_cpu, &definition);
  if (definition.op() == bridge::kRunOp) tf::AddNodeAttr("_output_hostmem", bridge::results_on_cpu(body), &definition);
}

// Only the shapes of the whole graph can tell.
bool has_sizes_from_data(const graph::Graph& body) {
  std::vector<bool> is_op;
  for (const graph::Node& node : body.nodes) is_op.push_back(node.op != "_Arg" && node.op != "Const");
  return !bridge::SizeFlow(body).edges_to_cut(is_op).empty();
}

// `body` is the cluster's function, but for its collective.
tf::NodeDef our_op(const graph::Node& node, const graph::Graph& body, const std::string& flags,
                   const std::map<int, int64_t>& in_frame) {
  tf::NodeDef definition;
  definition.set_name(node.name);
  definition.set_op(node.op);
  definition.set_device(node.requested_device);

  tf::DataTypeVector inputs;
  tf::DataTypeVector results;
  std::vector<tf::PartialTensorShape> shapes;
  std::vector<std::string> tensors;
  std::vector<int64_t> weights;
  for (const graph::ValueType& output : node.outputs) results.push_back(tensorflow_type(output));
  for (const graph::Node& border : body.nodes) {
    if (border.op == "_Arg") {
      const graph::ValueType& value = border.outputs[0];
      if (border.attribute<bool>("is_weight", false)) weights.push_back(std::ssize(inputs));
      inputs.push_back(tensorflow_type(value));
      shapes.emplace_back();
      if (value.shape) tf::PartialTensorShape::BuildPartialTensorShape(*value.shape, &shapes.back()).IgnoreError();
    }
    if (border.op == "_Arg" || border.op == "_Retval") tensors.push_back(border.attribute<std::string>("tensor"));
  }
  const auto constants = node.attribute<int64_t>("constant_count");
  const auto resources = node.attribute<int64_t>("resource_count");
  std::vector<int64_t> places;
  std::array<tf::DataTypeVector, 3> runs;
  for (int64_t at = 0; at < std::ssize(inputs); ++at) {
    const auto found = in_frame.find(node.inputs[at].node);
    places.push_back(found == in_frame.end() ? -1 : found->second);
    if (found == in_frame.end())
      runs[at < constants ? 0 : (at < std::ssize(inputs) - resources ? 1 : 2)].push_back(inputs[at]);
  }
  tf::AddNodeAttr("Tconstants", runs[0], &definition);
  tf::AddNodeAttr("Targs", runs[1], &definition);
  tf::AddNodeAttr("Nresources", std::ssize(runs[2]), &definition);
  tf::AddNodeAttr("frame_places", places, &definition);
  if (node.op == bridge::kRunOp) tf::AddNodeAttr("Tresults", results, &definition);
  tf::AddNodeAttr("cluster", node.name.substr(0, node.name.find('/')), &definition);
  tf::AddNodeAttr("shapes", shapes, &definition);
  tf::AddNodeAttr("tensors", tensors, &definition);
  tf::AddNodeAttr("weights", weights, &definition);
  tf::AddNodeAttr("flags", flags, &definition);
  tf::AddNodeAttr("has_sizes_from_data", has_sizes_from_data(body), &definition);
  runs[0].insert(runs[0].end(), runs[1].begin(), runs[1].end());
  if (graph::is_gpu(node.device)) mark_cpu_memory(body, runs[0], definition);
  return definition;
}

// Tells a direct call which of the function's arguments and results those of the run op are.
void add_places(const graph::Graph& graph, const graph::Node& run, tf::NodeDef& definition) {
  std::vector<int64_t> arguments;
  for (const graph::Port input : std::span(run.inputs).first(run.inputs.size() - 1))
    arguments.push_back(graph[input.node].op == "_Arg" ? graph[input.node].attribute<int64_t>("index") : -1);
  std::vector<int64_t> results;
  for (const int id : border_of(graph, "_Retval")) {
    const auto [source, index] = graph[id].inputs.at(0);
    results.push_back(graph[source].op == "_Arg" ? ~graph[source].attribute<int64_t>("index") : index);
  }
  tf::AddNodeAttr("argument_places", arguments, &definition);
  tf::AddNodeAttr("result_places", results, &definition);
}

}  // namespace

void export_module(const graph::Module& module, const flags::Flags& flags, int parameters, tf::Graph& target,
                   const tf::FunctionLibraryDefinition& library, int64_t entry) {
  NodesByName originals;
  originals.reserve(target.num_op_nodes());
  for (tf::Node* node : target.op_nodes()) originals[node->name()] = node;
  std::map<std::string, graph::Graph> before_collectives;
  for (const auto& [name, function] : module.functions) {
    if (bridge::collective_of(function) != nullptr) before_collectives[name] = bridge::before_collective(function);
  }
  const auto body_for = [&](const std::string& name) -> const graph::Graph& {
    return before_collectives.contains(name) ? before_collectives[name] : module.functions.at(name);
  };
  std::map<std::string, std::string> encoded;
  for (const auto& [name, function] : module.functions)
    encoded[name] = encode_cluster(body_for(name), library, target.versions().producer());

  const graph::Graph& graph = module.main;
  const std::string flag_text = to_text(flags);
  const std::map<int, int64_t> in_frame = frame_places(graph, parameters);
  std::vector<tf::Node*> nodes(graph.size());
  std::vector<tf::Node*> keep_ops(graph.size());
  try {
    for (int id = 0; id < graph.size(); ++id) {
      if (!is_ours(graph[id])) continue;
      const auto name = graph[id].attribute<std::string>("function");
      tf::NodeDef definition = our_op(graph[id], body_for(name), flag_text, in_frame);
      tf::AddNodeAttr("definition", encoded.at(name), &definition);
      const bool is_run = graph[id].op == bridge::kRunOp;
      if (const graph::Node* collective = is_run ? bridge::collective_of(module.functions.at(name)) : nullptr)
        tf::AddNodeAttr("collective", serialized_collective(*originals.at(collective->name)), &definition);
      if (is_run && entry != 0) {
        tf::AddNodeAttr("entry", entry, &definition);
        add_places(graph, graph[id], definition);
      }
      nodes[id] = add_node(target, std::move(definition));
      nodes[id]->set_assigned_device_name(graph[id].device);
      if (!is_run || !has_effects(module.functions.at(name))) continue;
      tf::NodeDef keep_op;
      keep_op.set_name(graph[id].name + "/keep");
      keep_op.set_op(kKeepOp);
      keep_ops[id] = add_node(target, keep_op);
      keep_ops[id]->set_assigned_device_name(graph[id].device);
    }
  } catch (...) {
    remove_nodes(target, keep_ops);
    remove_nodes(target, nodes);
    throw;
  }
  std::vector<tf::Node*> clustered(target.num_node_ids());
  for (const auto& [name, node] : originals) clustered[node->id()] = node;
  for (int id = 0; id < graph.size(); ++id) {
    if (keep_ops[id] != nullptr) target.AddControlEdge(nodes[id], keep_ops[id]);
    if (!is_ours(graph[id])) nodes[id] = std::exchange(clustered[originals.at(graph[id].name)->id()], nullptr);
  }

  for (int id = 0; id < graph.size(); ++id) {
    const graph::Node& node = graph[id];
    if (is_ours(node)) {
      for (int place = 0; const auto [from, index] : node.inputs) {
        if (!in_frame.contains(from)) target.AddEdge(nodes[from], index, nodes[id], place++);
      }
    } else {
      for (int place = 0; place < std::ssize(node.inputs); ++place) {
        const auto [from, index] = node.inputs[place];
        if (is_ours(graph[from])) target.UpdateEdge(nodes[from], index, nodes[id], place).IgnoreError();
      }
    }
    for (const int from : node.control_inputs) {
      if (is_ours(node) || is_ours(graph[from])) target.AddControlEdge(nodes[from], nodes[id]);
    }
  }
  remove_nodes(target, clustered);
  tf::FixupSourceAndSinkEdges(&target);
}

}  // namespace xlalite::plugin
