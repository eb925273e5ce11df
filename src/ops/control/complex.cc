#include "ops/control/complex.h"

#include "ir/rewrite.h"
#include "ops/core/helpers.h"

namespace xlalite::ops {
namespace {

Tensor part_of(const Tensor& pairs, int which) {
  return ir::map(erased(pairs.shape(), pairs.rank() - 1),
                 [&](const Indices& i) { return pairs(joined({i, {which}})); });
}

}  // namespace

DType type_of(const Value& value) {
  if (!value.tensor) return DType::kOpaque;
  return value.imaginary ? complex_type(value.tensor.type()) : value.tensor.type();
}

Tensor interleaved(const Value& value) {
  const Tensor& real = value.tensor;
  if (!value.imaginary) return real;
  if (real->operands.size() == 1 && real->operands[0].shape() == joined({real.shape(), {2}})) {
    const Tensor& pairs = real->operands[0];
    if (real == part_of(pairs, 0) && value.imaginary == part_of(pairs, 1)) return pairs;
  }
  return ir::map(joined({real.shape(), {2}}), [&](const Indices& i) {
    const Indices at = erased(i, real.rank());
    return select(holds(i.back() - 1), value.imaginary(at), real(at));
  });
}

Value value_in(const Tensor& stored, DType type) {
  if (!is_complex(type)) return {stored};
  return {.tensor = part_of(stored, 0), .imaginary = part_of(stored, 1)};
}

Values lower_complex_op(const graph::Node& node, const Values& inputs, Lowering& lowering) {
  std::vector<Tensor> parts;
  for (const Value& input : inputs) parts.push_back(input.tensor);
  for (const Value& input : inputs) parts.push_back(input.imaginary);
  const Results results = OpContext::lower_complex(node, std::move(parts), lowering);
  Values outputs;
  for (size_t next = 0; const graph::ValueType& output : node.outputs) {
    outputs.push_back({results.at(next++)});
    if (is_complex(output.type)) outputs.back().imaginary = results.at(next++);
  }
  return outputs;
}

}  // namespace xlalite::ops
