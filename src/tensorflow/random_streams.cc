#include "tensorflow/random_streams.h"

#include <atomic>

#include "ops/core/kernel_behaviour.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/shape_inference.h"
#include "tensorflow/core/framework/tensor_util.h"
#include "tensorflow/core/graph/node_builder.h"
#include "tensorflow/core/platform/random.h"

namespace xlalite::plugin {
namespace {

class RandomStreamKernel : public tf::OpKernel {
 public:
  explicit RandomStreamKernel(tf::OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("seed", &key_));
    OP_REQUIRES_OK(context, context->GetAttr("seed2", &counter_high_));
    if (key_ != 0 || counter_high_ != 0) return;
    key_ = static_cast<int64_t>(tf::random::New64());
    counter_high_ = static_cast<int64_t>(tf::random::New64());
  }

  void Compute(tf::OpKernelContext* context) override {
    constexpr uint64_t kBlocksPerNumber = 256;  // TensorFlow reserves that many, and uses the first few.
    tf::TensorShape shape;
    tf::Tensor* key = nullptr;
    tf::Tensor* counter = nullptr;
    OP_REQUIRES_OK(context, tf::tensor::MakeShape(context->input(0), &shape));
    OP_REQUIRES_OK(context, context->allocate_output(0, {1}, &key));
    OP_REQUIRES_OK(context, context->allocate_output(1, {2}, &counter));
    static_cast<uint64_t*>(key->data())[0] = key_;
    static_cast<uint64_t*>(counter->data())[0] = counter_low_.fetch_add(shape.num_elements() * kBlocksPerNumber);
    static_cast<uint64_t*>(counter->data())[1] = counter_high_;
  }

 private:
  int64_t key_ = 0;
  int64_t counter_high_ = 0;
  std::atomic<uint64_t> counter_low_ = 0;
};

bool is_seeded(const tf::Node& node) {
  return node.attrs().Find("seed")->i() != 0 || node.attrs().Find("seed2")->i() != 0;
}

// Normal numbers need the C library's functions to have TensorFlow's bits, and only those for floats are a routine.
const char* stateless_form_of(const tf::Node& node) {
  if (node.type_string() == "RandomUniform") return "StatelessRandomUniformV2";
  const bool is_normal = node.type_string() == "RandomStandardNormal";
  return is_normal && (node.output_type(0) == tf::DT_FLOAT || !is_seeded(node)) ? "StatelessRandomNormalV2" : nullptr;
}

tf::Node* built(tf::NodeBuilder& builder, tf::Graph& graph) {
  tf::Node* node = nullptr;
  throw_if_failed(builder.Finalize(&graph, &node));
  return node;
}

void split(tf::Graph& graph, tf::Node& node, const char* stateless) {
  const tf::Edge* shape = nullptr;
  throw_if_failed(node.input_edge(0, &shape));
  tf::Node* stream = built(tf::NodeBuilder(graph.NewName(node.name()), kRandomStreamOp)
                               .Input(shape->src(), shape->src_output())
                               .Attr("seed", *node.attrs().Find("seed"))
                               .Attr("seed2", *node.attrs().Find("seed2")),
                           graph);
  const tf::Tensor philox(int32_t{1});
  tf::Node* algorithm = built(
      tf::NodeBuilder(graph.NewName(node.name()), "Const").Attr("dtype", tf::DT_INT32).Attr("value", philox), graph);
  tf::Node* numbers = built(tf::NodeBuilder(node.name(), stateless)
                                .Input(shape->src(), shape->src_output())
                                .Input(stream, 0)
                                .Input(stream, 1)
                                .Input(algorithm)
                                .Attr("dtype", node.output_type(0))
                                .Attr(ops::kNeedsExactBits, is_seeded(node)),
                            graph);
  numbers->SetStackTrace(node.GetStackTrace());
  for (const tf::Edge* edge : node.in_edges()) {
    if (edge->IsControlEdge()) graph.AddControlEdge(edge->src(), stream);
  }
  for (const tf::Edge* edge : node.out_edges())
    graph.AddEdge(numbers, edge->src_output(), edge->dst(), edge->dst_input());
  graph.RemoveNode(&node);
}

}  // namespace

void register_random_streams() {
  REGISTER_OP(kRandomStreamOp)
      .Input("shape: T")
      .Output("key: uint64")
      .Output("counter: uint64")
      .Attr("T: {int32, int64}")
      .Attr("seed: int")
      .Attr("seed2: int")
      .SetIsStateful()
      .SetShapeFn([](tf::shape_inference::InferenceContext* context) {
        context->set_output(0, context->Vector(1));
        context->set_output(1, context->Vector(2));
        return absl::OkStatus();
      });
  REGISTER_KERNEL_BUILDER(Name(kRandomStreamOp).Device(tf::DEVICE_CPU), RandomStreamKernel);
}

void split_off_random_streams(tf::Graph& graph) {
  for (tf::Node* node : std::vector<tf::Node*>(graph.op_nodes().begin(), graph.op_nodes().end())) {
    if (const char* stateless = stateless_form_of(*node)) split(graph, *node, stateless);
  }
}

}  // namespace xlalite::plugin
