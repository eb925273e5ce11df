#include "tensorflow/fallback_function.h"

#include "absl/container/flat_hash_set.h"
#include "bridge/bridge.h"
#include "tensorflow/core/framework/node_def_util.h"

namespace xlalite::plugin {
namespace {

// The body and the condition of a loop become one graph, and may have the same names.
std::vector<std::string> unique_names(const graph::Graph& function) {
  std::vector<std::string> names;
  absl::flat_hash_set<std::string> taken;
  for (const graph::Node& node : function.nodes) {
    std::string& name = names.emplace_back(node.name);
    while (!taken.insert(name).second) name += "_";
  }
  return names;
}

// As a function names it: `node:list:place`.
std::string output_name(const std::string& node, const tf::Node& original, int index) {
  const tf::OpDef& op = original.op_def();
  if (op.output_arg_size() == 1) return text("{}:{}:{}", node, op.output_arg(0).name(), index);
  tf::NameRangeMap lists;
  throw_if_failed(tf::NameRangesForNode(original.attrs(), op, nullptr, &lists));
  for (const auto& [list, range] : lists) {
    if (index >= range.first && index < range.second) return text("{}:{}:{}", node, list, index - range.first);
  }
  throw InternalError("{} has no output {}", node, index);
}

}  // namespace

void add_fallback_function(const std::string& name, const graph::Graph& function, const OriginalOf& original_of,
                           tf::FunctionLibraryDefinition& library) {
  const std::vector<std::string> names = unique_names(function);
  const auto tensor_name = [&](graph::Port port) {
    const graph::Node& node = function[port.node];
    return node.op == "_Arg" ? names[port.node] : output_name(names[port.node], original_of(node), port.index);
  };
  tf::FunctionDef definition;
  tf::OpDef& signature = *definition.mutable_signature();
  signature.set_name(name);
  (*definition.mutable_attr())[bridge::kIsFallback].set_b(true);
  const std::vector<std::vector<int>> users = successors(function);
  tf::StackTracesMap traces;
  for (int id = 0; id < function.size(); ++id) {
    const graph::Node& node = function[id];
    if (node.op == "_Arg" || node.op == "_Retval") {
      const bool is_result = node.op == "_Retval";
      tf::OpDef::ArgDef& border = *(is_result ? signature.add_output_arg() : signature.add_input_arg());
      border.set_name(names[id]);
      border.set_type(tensorflow_type(is_result ? function[node.inputs[0]] : node.outputs[0]));
      if (is_result) (*definition.mutable_ret())[names[id]] = tensor_name(node.inputs[0]);
      continue;
    }
    const tf::Node& original = original_of(node);
    tf::NodeDef& copy = *definition.add_node_def() = original.def();
    copy.set_name(names[id]);
    copy.clear_input();
    copy.clear_device();
    copy.mutable_attr()->erase("_class");
    for (const graph::Port input : node.inputs) copy.add_input(tensor_name(input));
    for (const int from : node.control_inputs) copy.add_input("^" + names[from]);
    if (original.GetStackTrace() != nullptr) traces[names[id]] = original.GetStackTrace();
    if (node.is_stateful) signature.set_is_stateful(true);
    // An op that only a control edge asked for must run too.
    if (!users[id].empty()) continue;
    signature.add_control_output(names[id]);
    (*definition.mutable_control_ret())[names[id]] = names[id];
  }
  throw_if_failed(library.AddFunctionDef(std::move(definition), std::move(traces)));
}

}  // namespace xlalite::plugin
