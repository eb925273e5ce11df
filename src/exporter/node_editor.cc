#include "exporter/node_editor.h"

#include <algorithm>

namespace xlalite::exporter {

using graph::Graph;
using graph::Node;
using graph::Port;

Ports NodeEditor::add_several(std::string op, Ports inputs, const std::vector<DType>& types, Attributes attributes) {
  const int id = graph_.size();
  Node& node = graph_.nodes.emplace_back(Node{.name = node_.name,
                                              .op = std::move(op),
                                              .inputs = std::move(inputs),
                                              .attributes = std::move(attributes),
                                              .device = node_.device});
  Ports outputs;
  for (const DType type : types) {
    outputs.push_back({id, static_cast<int>(outputs.size())});
    node.outputs.push_back({type});
  }
  return outputs;
}

Port NodeEditor::add(std::string op, Ports inputs, DType type, Attributes attributes) {
  return add_several(std::move(op), std::move(inputs), {type}, std::move(attributes))[0];
}

Port NodeEditor::constant(Literal value) {
  const graph::ValueType type{value.type(), value.dims()};
  const Port port = add("Const", {}, type.type, {{"value", std::move(value)}});
  graph_.nodes.back().outputs = {type};
  return port;
}

Port NodeEditor::integer(DType type, int64_t value) {
  Literal literal(type, {});
  literal.set(0, Scalar::from_int(DType::kI64, value).cast(type));
  return constant(std::move(literal));
}

Port NodeEditor::integers(DType type, const Dims& values) {
  Literal literal(type, {std::ssize(values)});
  for (int64_t place = 0; const int64_t value : values)
    literal.set(place++, Scalar::from_int(DType::kI64, value).cast(type));
  return constant(std::move(literal));
}

Port NodeEditor::cast(Port value, DType type) {
  return type_of(value) == type ? value : add("Cast", {value}, type, {{"SrcT", type_of(value)}, {"DstT", type}});
}

Port NodeEditor::slice(Port vector, int64_t first, int64_t count) {
  return apply("Slice", {vector, integers(DType::kI32, {first}), integers(DType::kI32, {count})});
}

// It waits for all that the node has waited for, since any of those may follow a write to the variable.
Port NodeEditor::read(Port variable, DType type) {
  const Port value = add("ReadVariableOp", {variable}, type, {{"dtype", type}});
  graph_.nodes.back().control_inputs = predecessors(node_);
  return value;
}

void NodeEditor::assign(Port variable, Port value) {
  add_several("AssignVariableOp", {variable, value}, {}, {{"dtype", type_of(value)}});
  graph_.nodes.back().is_stateful = true;
}

void NodeEditor::require(Port holds) {
  add_several("Assert", {holds}, {});
  graph_.nodes.back().is_stateful = true;
}

Port NodeEditor::serve(model::ServedOp op, Ports operands) {
  op.name = text("{} ({})", node_.name, node_.op);
  const int64_t id = std::ssize(served_.all);
  return add(std::string(ServedOps::kOp), std::move(operands), served_.all.emplace_back(std::move(op)).type,
             {{ops::kHostKernel, static_cast<int64_t>(ops::HostKernel::kPure)},
              {ops::kHostReason, std::string("the export's library runs it")},
              {ops::kHostId, id}});
}

// An edited node stays as a NoOp, which waits for its inputs and for the new writes and assertions. All that has waited
// for the node waits for that, and so keeps its order.
void edit_nodes(Graph& graph, ServedOps& served, const std::function<std::optional<Ports>(NodeEditor&)>& edit) {
  std::map<Port, Port> replacements;
  const auto follow_replacements = [&](Node& node) {
    for (Port& input : node.inputs) {
      if (const auto found = replacements.find(input); found != replacements.end()) input = found->second;
    }
  };
  const int count = graph.size();
  for (int id = 0; id < count; ++id) {
    follow_replacements(graph.nodes[id]);
    const int first = graph.size();
    NodeEditor editor(graph, id, served);
    const std::optional<Ports> results = edit(editor);
    if (!results) continue;
    const Node& old = editor.node();
    graph.nodes[id] = {.name = old.name, .op = "NoOp", .control_inputs = predecessors(old), .device = old.device};
    for (int added = first; added < graph.size(); ++added) {
      if (graph[added].is_stateful) graph.nodes[id].control_inputs.push_back(added);
    }
    for (int index = 0; const Port result : *results) {
      std::optional<Dims>& shape = graph.nodes[result.node].outputs[result.index].shape;
      if (!shape) shape = old.outputs.at(index).shape;
      replacements[{id, index}] = editor.apply("Identity", {result});
      graph.nodes.back().outputs = {old.outputs.at(index++)};
      graph.nodes.back().control_inputs = {id};
    }
  }
  if (graph.size() == count) return;
  std::ranges::for_each(graph.nodes, follow_replacements);  // The edges that go back in a loop that TensorFlow runs.
  graph = sorted(std::move(graph));
}

void edit_functions(Node& node, const std::function<void(Graph&)>& edit) {
  for (std::shared_ptr<const Graph>& function : node.functions) {
    Graph edited = *function;
    edit(edited);
    function = std::make_shared<const Graph>(std::move(edited));
  }
}

}  // namespace xlalite::exporter
