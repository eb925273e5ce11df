#include "ops/control/lower_host_call.h"

#include <algorithm>

#include "ops/control/complex.h"

namespace xlalite::ops {
namespace {

const Shape& shape_of_operand(const Value& value) { return value.tensor ? value.tensor.shape() : value.opaque.value(); }

Indices pinned(const Indices& sizes, Assumptions& assumptions) {
  Indices values;
  for (const Index& size : sizes) values.emplace_back(assumptions.pin(size));
  return values;
}

// Many shape functions can only pass an open size on. The others need the example's sizes.
std::vector<Shape> result_shapes(int id, const Values& inputs, std::span<const int> readers, const HostShapes& shapes,
                                 Lowering& lowering) {
  for (const bool pins : {false, true}) {
    const auto as_asked = [&, pins](const Indices& sizes) {
      return pins ? pinned(sizes, lowering.assumptions) : sizes;
    };
    std::vector<HostShapes::Operand> operands;
    for (const Value& input : inputs) {
      const auto integers = [&]() -> std::optional<Indices> {
        if (!input.tensor || !kSizeTypes.contains(input.tensor.type())) return std::nullopt;
        return as_asked(lowering.evaluator.integers(input.tensor,
                                                    pins ? SizeEvaluator::Reach::kPinned : SizeEvaluator::Reach::kSet));
      };
      operands.push_back({as_asked(shape_of_operand(input)), integers});
    }
    std::optional<std::vector<Shape>> results = shapes.of_results(id, operands, readers);
    if (!results) continue;
    for (Shape& shape : *results) {
      for (Index& size : shape) {
        const std::optional<Index> dim = lowering.assumptions.dimension(size);
        if (!dim) throw InvalidInput("a size is negative");
        size = *dim;
      }
    }
    return *std::move(results);
  }
  throw Unsupported("the shape of its result comes from data");
}

// A step hands tensors over as they are, and a program copies them.
void require_small_results(const ir::HostCall& call) {
  constexpr int64_t kMostBytes = 1 << 15;  // They take as long as a step.
  for (const auto& [type, shape, slot] : call.results) {
    if (example(element_count(shape)) * size_of(type) > kMostBytes) throw Unsupported("its result would be copied");
  }
}

}  // namespace

bool has_host_effects(const graph::Node& node) {
  return host_kernel_of(node) > HostKernel::kPure || std::ranges::any_of(node.functions, [](const auto& function) {
           return std::ranges::any_of(function->nodes, has_host_effects);
         });
}

Values lower_host_call(const graph::Node& node, Values inputs, std::span<const int> readers, const HostShapes* shapes,
                       ProgramBuilder& builder, Lowering& lowering, const std::vector<Shape>& known) {
  const auto is_plain = [](const Value& value) { return (value.tensor && !value.is_optional) || value.opaque; };
  const auto is_variant = [](const graph::ValueType& value) { return value.kind == graph::ValueType::Kind::kVariant; };
  if (shapes == nullptr || host_kernel_of(node) == HostKernel::kUnlocked || !node.attributes.contains(kHostId) ||
      !std::ranges::all_of(inputs, is_plain) || std::ranges::any_of(node.outputs, is_variant))
    throw Unsupported("it runs as a step");

  ir::Host host{{static_cast<int>(node.attribute<int64_t>(kHostId))}};
  const std::vector<Shape> results =
      known.empty() ? result_shapes(host.call.id, inputs, readers, *shapes, lowering) : known;
  Values operands;
  for (Value& input : inputs) {
    if (input.unmade != nullptr)
      input = lower_host_call(*input.unmade, {}, std::array{1}, shapes, builder, lowering).at(0);
    host.call.operands.push_back({type_of(input), shape_of_operand(input), input.resource});
    if (!input.opaque) operands.push_back({interleaved(input)});
  }
  Values outputs;
  for (const graph::ValueType& output : node.outputs) {
    ir::HostCall::Value& result = host.call.results.emplace_back(output.type, results.at(outputs.size()));
    if (output.type == DType::kOpaque || readers[outputs.size()] == 0) {
      result.slot = readers[outputs.size()] == 0 ? ir::HostCall::kDropped : lowering.next_variable++;
      outputs.push_back({.resource = result.slot, .opaque = result.shape});
      continue;
    }
    host.variables.push_back(lowering.new_variable(part_type(output.type), result.stored_shape()));
    outputs.push_back(value_in(host.variables.back(), output.type));
  }
  if (lowering.loops == 0 && is_host_call(node) && !lowering.is_standalone) require_small_results(host.call);
  builder.add_host_call(std::move(host), std::move(operands));
  return outputs;
}

}  // namespace xlalite::ops
