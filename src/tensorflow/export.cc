#include "tensorflow/export.h"

#include <algorithm>
#include <unordered_map>

#include "bridge/bridge.h"
#include "tensorflow/core/framework/graph_to_functiondef.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/graph/algorithm.h"

namespace xlalite::plugin {
namespace {

using NodesByName = std::unordered_map<std::string, tf::Node*>;

tf::Node* add_node(tf::Graph& graph, tf::NodeDef definition) {
  absl::StatusOr<tf::Node*> node = graph.AddNode(std::move(definition));
  throw_if_failed(node.status());
  return *node;
}

void connect(tf::Graph& target, const graph::Node& node, int id, const std::vector<tf::Node*>& nodes) {
  for (int place = 0; const auto [from, index] : node.inputs) target.AddEdge(nodes[from], index, nodes[id], place++);
  for (const int from : node.control_inputs) target.AddControlEdge(nodes[from], nodes[id]);
}

// The user's own nodes, so that TensorFlow's errors are the same inside the function.
void add_function(const std::string& name, const graph::Graph& function, const NodesByName& originals,
                  const tf::Graph& source, tf::FunctionLibraryDefinition& library) {
  tf::Graph body(tf::OpRegistry::Global());
  body.set_versions(source.versions());
  tf::StackTracesMap traces;
  std::vector<tf::Node*> nodes;
  for (const graph::Node& node : function.nodes) {
    tf::NodeDef definition;
    if (node.op == "_Arg" || node.op == "_Retval") {
      definition.set_name(node.name);
      definition.set_op(node.op);
      tf::AddNodeAttr("index", node.attribute<int64_t>("index"), &definition);
      tf::AddNodeAttr("T", tensorflow_type((node.op == "_Arg" ? node.outputs[0] : function[node.inputs[0]]).type),
                      &definition);
    } else {
      const tf::Node& original = *originals.at(node.name);
      definition = original.def();
      definition.clear_input();
      definition.clear_device();
      definition.mutable_attr()->erase("_class");
      tf::AddNodeAttr(bridge::kHandedBack, true, &definition);
      if (original.GetStackTrace() != nullptr) traces[node.name] = original.GetStackTrace();
    }
    nodes.push_back(add_node(body, std::move(definition)));
    connect(body, node, static_cast<int>(nodes.size()) - 1, nodes);
  }
  // An op that only a control edge asked for must run too.
  const auto control_result = [](const tf::Node* node) {
    return node->out_edges().empty() && !node->IsRetval() && !node->IsArg() ? std::optional(node->name())
                                                                            : std::nullopt;
  };
  tf::FunctionDef definition;
  throw_if_failed(tf::GraphToFunctionDef(body, name, control_result, &definition));
  throw_if_failed(library.AddFunctionDef(std::move(definition), std::move(traces)));
}

tf::NodeDef our_op(const graph::Node& node, const graph::Module& module, const std::string& flags) {
  tf::NodeDef definition;
  definition.set_name(node.name);
  definition.set_op(node.op);
  definition.set_device(node.requested_device);
  tf::NameAttrList function;
  function.set_name(node.attribute<std::string>("function"));

  tf::DataTypeVector inputs;
  tf::DataTypeVector results;
  std::vector<tf::PartialTensorShape> shapes;
  std::vector<std::string> tensors;
  for (const graph::Node& border : module.functions.at(function.name()).nodes) {
    if (border.op == "_Retval")
      results.push_back(tensorflow_type(module.functions.at(function.name())[border.inputs[0]].type));
    if (border.op == "_Arg") {
      const graph::Value& value = border.outputs[0];
      inputs.push_back(tensorflow_type(value.type));
      shapes.emplace_back();
      if (value.shape) tf::PartialTensorShape::BuildPartialTensorShape(*value.shape, &shapes.back()).IgnoreError();
    }
    if (border.op == "_Arg" || border.op == "_Retval") tensors.push_back(border.attribute<std::string>("tensor"));
  }
  const auto constants = node.attribute<int64_t>("constant_count");
  const auto resources = node.attribute<int64_t>("resource_count");
  tf::AddNodeAttr("Tconstants", tf::DataTypeVector(inputs.begin(), inputs.begin() + constants), &definition);
  tf::AddNodeAttr("Targs", tf::DataTypeVector(inputs.begin() + constants, inputs.end() - resources), &definition);
  tf::AddNodeAttr("Nresources", resources, &definition);
  if (node.op == bridge::kRunOp) tf::AddNodeAttr("Tresults", results, &definition);
  tf::AddNodeAttr("function", function, &definition);
  tf::AddNodeAttr("cluster", node.name.substr(0, node.name.find('/')), &definition);
  tf::AddNodeAttr("shapes", shapes, &definition);
  tf::AddNodeAttr("tensors", tensors, &definition);
  tf::AddNodeAttr("flags", flags, &definition);
  return definition;
}

bool is_ours(const graph::Node& node) { return node.op == bridge::kCompileOp || node.op == bridge::kRunOp; }

}  // namespace

void export_module(const graph::Module& module, const flags::Flags& flags, tf::Graph& target,
                   tf::FunctionLibraryDefinition& library) {
  NodesByName originals;
  for (tf::Node* node : target.op_nodes()) originals[node->name()] = node;
  for (const auto& [name, function] : module.functions) {
    if (library.Find(name) == nullptr) add_function(name, function, originals, target, library);
  }

  const graph::Graph& graph = module.main;
  const std::string flag_text = to_text(flags);
  std::vector<tf::Node*> nodes(graph.size());
  try {
    for (int id = 0; id < graph.size(); ++id) {
      if (!is_ours(graph[id])) continue;
      nodes[id] = add_node(target, our_op(graph[id], module, flag_text));
      nodes[id]->set_assigned_device_name(graph[id].device);
    }
  } catch (...) {
    for (tf::Node* added : nodes) {
      if (added != nullptr) target.RemoveNode(added);
    }
    throw;
  }
  for (int id = 0; id < graph.size(); ++id) {
    if (!is_ours(graph[id])) nodes[id] = originals.extract(graph[id].name).mapped();
  }

  for (int id = 0; id < graph.size(); ++id) {
    const graph::Node& node = graph[id];
    if (is_ours(node)) {
      connect(target, node, id, nodes);
      continue;
    }
    for (int place = 0; place < std::ssize(node.inputs); ++place) {
      const auto [from, index] = node.inputs[place];
      if (is_ours(graph[from])) target.UpdateEdge(nodes[from], index, nodes[id], place).IgnoreError();
    }
    for (const int from : node.control_inputs) {
      if (is_ours(graph[from])) target.AddControlEdge(nodes[from], nodes[id]);
    }
  }
  for (const auto& [name, clustered] : originals) target.RemoveNode(clustered);
  tf::FixupSourceAndSinkEdges(&target);
}

}  // namespace xlalite::plugin
