// Puts ops that an export can run in the place of one that it cannot.
#pragma once

#include <functional>

#include "graph/graph.h"
#include "model/served.h"
#include "ops/core/host_calls.h"

namespace xlalite::exporter {

using Ports = std::vector<graph::Port>;

// Holds the served ops of one export. The id of a host call is a place in `all`.
struct ServedOps : ops::HostShapes {
  static constexpr std::string_view kOp = "_Served";  // Of their nodes.

  std::optional<std::vector<ir::Shape>> of_results(int /*id*/, std::span<const Operand> operands,
                                                   std::span<const int> /*readers*/) const override {
    return std::vector(1, operands[0].shape);
  }

  std::vector<model::ServedOp> all;
};

// Adds the nodes that stand for one node. They have its name, so an error still leads to the user's line.
class NodeEditor {
 public:
  using Attributes = decltype(graph::Node::attributes);

  NodeEditor(graph::Graph& graph, int id, ServedOps& served) : graph_(graph), node_(graph[id]), served_(served) {}

  const graph::Graph& graph() const { return graph_; }
  const graph::Node& node() const { return node_; }
  graph::Port input(int place) const { return node_.inputs.at(place); }
  DType type_of(graph::Port port) const { return graph_[port].type; }
  bool holds_strings(graph::Port port) const { return graph_[port].tensorflow_type == model::kStringType; }
  DType output_type() const { return node_.outputs.at(0).type; }

  Ports add_several(std::string op, Ports inputs, const std::vector<DType>& types, Attributes attributes = {});
  graph::Port add(std::string op, Ports inputs, DType type, Attributes attributes = {});
  // The result has the type of the first input.
  graph::Port apply(std::string op, const Ports& inputs) { return add(std::move(op), inputs, type_of(inputs.at(0))); }
  graph::Port constant(Literal value);
  graph::Port integer(DType type, int64_t value);
  graph::Port integers(DType type, const Dims& values);
  graph::Port cast(graph::Port value, DType type);
  graph::Port shape_of(graph::Port value) { return add("Shape", {value}, DType::kI64); }
  // Multiplies all elements of an int64 vector.
  graph::Port product(graph::Port sizes) { return apply("Prod", {sizes, integer(DType::kI32, 0)}); }
  // Takes a part of a vector. A count of -1 takes the rest.
  graph::Port slice(graph::Port vector, int64_t first, int64_t count);
  graph::Port read(graph::Port variable, DType type);
  void assign(graph::Port variable, graph::Port value);
  // Makes the call fail unless this bool scalar is true.
  void require(graph::Port holds);
  graph::Port serve(model::ServedOp op, Ports operands);

 private:
  graph::Graph& graph_;
  graph::Node node_;
  ServedOps& served_;
};

// Replaces nodes by the ops that `edit` adds. `edit` gives the values that take the place of a node's outputs, or
// nothing if the node stays. It gets the nodes in their order, and not those of inner functions. A replaced node stays
// as a NoOp, so that all that has waited for it keeps its order.
//
//   y = Old(x);  z = Neg(y)
// becomes, if `edit` gives New(x) for y,
//   y = NoOp(^x);  new = New(x);  result = Identity(new, ^y);  z = Neg(result)
//
// The examples in the other headers of this folder leave out the NoOp and the Identity.
void edit_nodes(graph::Graph& graph, ServedOps& served, const std::function<std::optional<Ports>(NodeEditor&)>& edit);

// Calls `edit` on a copy of each function of the node, which then takes that one's place.
void edit_functions(graph::Node& node, const std::function<void(graph::Graph&)>& edit);

}  // namespace xlalite::exporter
