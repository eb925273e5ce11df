// Ops that put a border around a tensor.
#include "ops/helpers.h"

namespace xlalite::ops {
namespace {

Results pad(OpContext& op) {
  const Tensor& x = op.input(0);
  op.require_equal(op.input(1).shape(), {x.rank(), 2}, "the shape of the paddings and [rank, 2]");
  const Indices paddings = op.sizes(1);
  for (const Index& padding : paddings) op.require(op.is_non_negative(padding), "a padding is {}", example(padding));
  Shape shape = x.shape();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] = op.dimension(paddings[2 * axis] + shape[axis] + paddings[2 * axis + 1]);
  }
  const Expr border = op.inputs().size() > 2 ? op.input(2, 0)({}) : ir::constant(x.type(), 0);
  return ir::map(shape, [&](Indices i) {
    for (size_t axis = 0; axis < i.size(); ++axis) i[axis] = i[axis] - paddings[2 * axis];
    return element_or(x, i, border);
  });
}

constexpr OpRule kRules[] = {
    {"Pad", kMisc, kAnyType, pad, Work::kData, {1}},
    {"PadV2", kMisc, kAnyType, pad, Work::kData, {1}},
};

}  // namespace

std::span<const OpRule> pad_ops() { return kRules; }

}  // namespace xlalite::ops
