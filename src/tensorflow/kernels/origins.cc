#include "tensorflow/kernels/origins.h"

#include <algorithm>
#include <cstring>

#include "ops/core/table.h"
#include "tensorflow/core/framework/shape_inference.h"

namespace xlalite::plugin {
namespace {

namespace inference = tf::shape_inference;

// An open size goes through a shape function as an unknown one, and is known again by its identity.
class ShapeFunction {
 public:
  ShapeFunction(const tf::Node& node, int graph_version, std::span<const ops::HostShapes::Operand> operands)
      : node_(node),
        operands_(operands),
        context_(graph_version, node.attrs(), node.op_def(), std::vector<inference::ShapeHandle>(operands.size()), {},
                 {}, {}),
        values_(operands.size()) {}

  std::optional<std::vector<ir::Shape>> run(const tf::OpShapeInferenceFn& function, std::span<const int> readers) {
    if (!context_.construction_status().ok()) return std::nullopt;
    for (int place = 0; const auto& operand : operands_) context_.SetInput(place++, shape_for(operand.shape));
    if (!context_.Run(function).ok()) return std::nullopt;
    if (auto shapes = results(readers)) return shapes;
    give_requested_values();
    return context_.Run(function).ok() ? results(readers) : std::nullopt;
  }

 private:
  inference::ShapeHandle shape_for(const ir::Indices& sizes) {
    std::vector<inference::DimensionHandle> dims;
    for (const ir::Index& size : sizes) {
      const bool is_known = size.is_constant() && size.constant_term() >= 0;
      dims.push_back(is_known ? context_.MakeDim(size.constant_term()) : context_.UnknownDim());
      if (!size.is_constant()) open_.emplace_back(dims.back(), size);
    }
    return context_.MakeShape(dims);
  }

  void give_requested_values() {
    std::vector<const tf::Tensor*> tensors(operands_.size());
    std::vector<inference::ShapeHandle> as_shapes(operands_.size());
    for (int place = 0; place < std::ssize(operands_); ++place) {
      if (!context_.requested_input_tensor(place) && !context_.requested_input_tensor_as_partial_shape(place)) continue;
      const std::optional<ir::Indices> numbers = operands_[place].integers();
      if (!numbers) continue;
      if (!std::ranges::all_of(*numbers, &ir::Index::is_constant)) {
        if (operands_[place].shape.size() == 1) as_shapes[place] = shape_for(*numbers);
        continue;
      }
      tf::TensorShape shape;
      for (const ir::Index& size : operands_[place].shape) shape.AddDim(example(size));
      tensors[place] = &(values_[place] = tf::Tensor(node_.input_type(place), shape));
      const int bytes = tf::DataTypeSize(node_.input_type(place));
      for (char* to = static_cast<char*>(values_[place].data()); const ir::Index& number : *numbers) {
        const int64_t value = number.constant_term();
        std::memcpy(std::exchange(to, to + bytes), &value, bytes);
      }
    }
    context_.set_input_tensors(tensors);
    context_.set_input_tensors_as_shapes(as_shapes);
  }

  std::optional<std::vector<ir::Shape>> results(std::span<const int> readers) {
    std::vector<ir::Shape> shapes(context_.num_outputs());
    for (int output = 0; output < context_.num_outputs(); ++output) {
      if (readers[output] == 0) continue;
      const inference::ShapeHandle shape = context_.output(output);
      if (!context_.RankKnown(shape)) return std::nullopt;
      for (int axis = 0; axis < context_.Rank(shape); ++axis) {
        const inference::DimensionHandle dim = context_.Dim(shape, axis);
        const auto same = std::ranges::find_if(open_, [&](const auto& open) { return open.first.SameHandle(dim); });
        if (same == open_.end() && !context_.ValueKnown(dim)) return std::nullopt;
        shapes[output].push_back(same == open_.end() ? ir::Index(context_.Value(dim)) : same->second);
      }
    }
    return shapes;
  }

  const tf::Node& node_;
  std::span<const ops::HostShapes::Operand> operands_;
  inference::InferenceContext context_;
  std::vector<tf::Tensor> values_;
  std::vector<std::pair<inference::DimensionHandle, ir::Index>> open_;
};

}  // namespace

void Origins::number_host_calls(graph::Graph& function, const std::string& prefix) {
  for (graph::Node& node : function.nodes) {
    for (size_t place = 0; std::shared_ptr<const graph::Graph> & inner : node.functions) {
      graph::Graph numbered = *inner;
      number_host_calls(numbered, text("{}{}/{}", prefix, node.name, scope_of_function(node, place++)));
      inner = std::make_shared<const graph::Graph>(std::move(numbered));
    }
    const ops::HostKernel kind = ops::host_kernel_of(node);
    const bool is_usual = kind != ops::HostKernel::kNone;
    if (!is_usual && !ops::meets_rare_values(node)) continue;
    has_usual_host_calls |= is_usual;
    node.attributes[ops::kHostId] = std::ssize(host_nodes);
    host_nodes.push_back(
        {static_cast<const tf::Node*>(node.origin), is_usual ? kind : ops::HostKernel::kPure, prefix + node.name,
         node.attribute<std::string>(ops::kHostReason,
                                     is_usual ? "TensorFlow's kernel is faster at this size"
                                              : "only TensorFlow's kernel has a result for some of its values"),
         ops::meets_rare_values(node)});
  }
}

std::optional<std::vector<ir::Shape>> Origins::of_results(int id, std::span<const Operand> operands,
                                                          std::span<const int> readers) const {
  const tf::Node& node = *host_nodes.at(id).node;
  // Its shape function needs the table's shapes. The default is one value, or one for each key.
  if (node.type_string() == "LookupTableFindV2") {
    const ir::Shape& keys = operands[1].shape;
    const ir::Shape& value = operands[2].shape;
    const bool is_for_each =
        value.size() >= keys.size() && std::ranges::equal(keys, std::span(value).first(keys.size()));
    return std::vector<ir::Shape>{is_for_each ? value : ir::joined({keys, value})};
  }
  const tf::OpRegistrationData* op = nullptr;
  if (!tf::OpRegistry::Global()->LookUp(node.type_string(), &op).ok() || !op->shape_inference_fn) return std::nullopt;
  return ShapeFunction(node, graph_version, operands).run(op->shape_inference_fn, readers);
}

}  // namespace xlalite::plugin
