#include "bridge/gain.h"

#include <algorithm>
#include <cmath>

#include "bridge/candidates.h"
#include "ir/machine.h"
#include "ops/core/table.h"

namespace xlalite::bridge {
namespace {

// A cluster that turns out to be too small loses a few microseconds, and one that is dropped may lose milliseconds. So
// an open size is taken to be large.
double likely_elements(const graph::ValueType& value) {
  constexpr double kOpenSize = 256;
  double elements = value.shape ? 1 : kOpenSize * kOpenSize;
  for (const int64_t size : value.shape.value_or(Dims()))
    elements *= size == graph::ValueType::kOpen ? kOpenSize : static_cast<double>(size);
  return elements;
}

bool is_in(std::span<const ops::OpRule> family, const graph::Node& node) {
  return std::ranges::count(family, node.op, &ops::OpRule::name) > 0;
}

// What a lowering gains with no other op to fuse with.
double cycles_saved_per_element(const graph::Node& node, const ir::Costs& costs) {
  if (is_in(ops::linear_algebra_ops(), node)) return costs.small_matrix_gain;
  if (is_in(ops::fourier_ops(), node) || is_in(ops::warp_ops(), node)) return costs.fourier_gain;
  const bool is_rectifier = node.op.find("Relu") != std::string::npos;
  const bool has_math = is_in(ops::math_ops(), node) || is_in(ops::softmax_ops(), node) ||
                        is_in(ops::colour_ops(), node) || (is_in(ops::activation_ops(), node) && !is_rectifier);
  return has_math ? costs.math_gain : 0;
}

// TensorFlow's kernels for products are made for large squares of floats. Where an operand is read only a few times,
// or the type is another, a lowering saves at least as long as it takes to read the operands.
double cycles_saved_on_product(const graph::Graph& graph, const graph::Node& node, const ir::Costs& costs) {
  constexpr double kFewUses = 16;
  if (ops::rule_of(node)->work != ops::Work::kHeavy || node.inputs.size() != 2 ||
      node.op.find("Conv") != std::string::npos)
    return 0;
  const double a = likely_elements(graph[node.inputs[0]]);
  const double b = likely_elements(graph[node.inputs[1]]);
  const double terms = std::sqrt(a * b * likely_elements(node.outputs.at(0)));
  const DType type = part_type(graph[node.inputs[1]].type);
  const bool is_odd = terms <= kFewUses * std::max(a, b) || (type != DType::kF32 && type != DType::kF64);
  return is_odd ? (a + b) * size_of(type) * costs.l2_byte : 0;
}

// Beyond those of its kernel. What follows a size that only the kernel knows is a program of its own.
double cycles_of_host_call(const graph::Graph& graph, const graph::Node& node, const ir::Costs& costs) {
  const auto is_open = [](const graph::ValueType& value) { return !element_count(value); };
  const auto has_open = [&](graph::Port input) { return is_open(graph[input]); };
  const bool sets_a_size = std::ranges::any_of(node.outputs, is_open) && std::ranges::none_of(node.inputs, has_open);
  return sets_a_size ? costs.cluster : costs.tensorflow_op;
}

}  // namespace

bool runs_tensorflows_kernel(const graph::Graph& graph, int id) {
  const graph::Node& node = graph[id];
  if (ops::is_host_call(node) || !is_in(ops::linear_algebra_ops(), node)) return ops::is_host_call(node);
  const std::optional<Dims>& shape = graph[node.inputs.at(0)].shape;
  return shape && !shape->empty() &&
         std::min(shape->back(), shape->end()[shape->size() > 1 ? -2 : -1]) > ops::most_order_of(node.op);
}

double estimated_gain(const graph::Graph& graph, const std::vector<int>& members) {
  const ir::Costs costs;
  double cycles = -costs.cluster;
  for (const int id : members) {
    const graph::Node& node = graph[id];
    if (runs_tensorflows_kernel(graph, id)) {
      cycles -= cycles_of_host_call(graph, node, costs);
      continue;
    }
    cycles += static_cast<double>(size_of(node)) * costs.tensorflow_op;
    if (ops::rule_of(node)->work >= ops::Work::kView) continue;
    if (!node.outputs.empty()) cycles += likely_elements(node.outputs[0]) * cycles_saved_per_element(node, costs);
    cycles += cycles_saved_on_product(graph, node, costs);
    for (const graph::Port input : node.inputs) {
      const graph::Node& source = graph[input.node];
      const bool is_fused = std::ranges::binary_search(members, input.node) &&
                            !runs_tensorflows_kernel(graph, input.node) &&
                            ops::rule_of(source)->work < ops::Work::kView;
      if (is_fused) cycles += 2 * likely_elements(graph[input]) * size_of(graph[input].type) * costs.l2_byte;
    }
  }
  return cycles;
}

}  // namespace xlalite::bridge
