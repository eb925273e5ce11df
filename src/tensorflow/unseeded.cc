#include "tensorflow/unseeded.h"

#include "tensorflow/core/graph/algorithm.h"
#include "tensorflow/core/graph/node_builder.h"

namespace xlalite::plugin {
namespace {

const char* stateless_form_of(const tf::Node& node) {
  const bool is_normal = node.type_string() == "RandomStandardNormal";
  if (!is_normal && node.type_string() != "RandomUniform") return nullptr;
  if (node.attrs().Find("seed")->i() != 0 || node.attrs().Find("seed2")->i() != 0) return nullptr;
  return is_normal ? "StatelessRandomNormal" : "StatelessRandomUniform";
}

tf::Node* built(tf::NodeBuilder& builder, tf::Graph& graph) {
  tf::Node* node = nullptr;
  throw_if_failed(builder.Finalize(&graph, &node));
  return node;
}

tf::Node* add_seed(tf::Graph& graph, const std::string& name) {
  const auto constant = [&](const tf::Tensor& value) {
    return built(tf::NodeBuilder(graph.NewName(name), "Const").Attr("dtype", value.dtype()).Attr("value", value),
                 graph);
  };
  tf::Tensor shape(tf::DT_INT32, {1});
  *static_cast<int32_t*>(shape.data()) = 2;
  return built(tf::NodeBuilder(graph.NewName(name + "/seed"), "RandomUniformInt")
                   .Input(constant(shape))
                   .Input(constant(tf::Tensor(int64_t{0})))
                   .Input(constant(tf::Tensor(INT64_MAX))),
               graph);
}

}  // namespace

void give_seeds_to_unseeded_ops(tf::Graph& graph) {
  for (tf::Node* node : std::vector<tf::Node*>(graph.op_nodes().begin(), graph.op_nodes().end())) {
    const char* stateless = stateless_form_of(*node);
    if (stateless == nullptr) continue;
    const tf::Edge* shape = nullptr;
    throw_if_failed(node->input_edge(0, &shape));
    tf::Node* numbers = built(tf::NodeBuilder(node->name(), stateless)
                                  .Input(shape->src(), shape->src_output())
                                  .Input(add_seed(graph, node->name()))
                                  .Attr("dtype", node->output_type(0)),
                              graph);
    numbers->SetStackTrace(node->GetStackTrace());
    for (const tf::Edge* edge : node->in_edges()) {
      if (edge->IsControlEdge()) graph.AddControlEdge(edge->src(), numbers);
    }
    for (const tf::Edge* edge : node->out_edges())
      graph.AddEdge(numbers, edge->src_output(), edge->dst(), edge->dst_input());
    graph.RemoveNode(node);
  }
}

}  // namespace xlalite::plugin
