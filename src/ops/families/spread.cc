// Ops that make a large tensor from a small one, or from sizes.
#include <cmath>

#include "ops/core/helpers.h"

namespace xlalite::ops {
namespace {

template <int kValue>
Results filled_like(OpContext& op) {
  return filled(op.input(0).shape(), ir::constant(op.output_type(), kValue));
}

Results fill(OpContext& op) { return filled(op.shape(0), op.input(1, 0)({})); }
// Zeros will do for elements that are left open.
Results empty(OpContext& op) { return filled(op.shape(0), ir::constant(op.output_type(), 0)); }

Results broadcast(OpContext& op) {
  const Shape shape = op.shape(1);
  require_few_runs(op, op.input(0).shape(), shape);
  return broadcast_to(op, op.input(0), shape);
}

Results tile(OpContext& op) {
  const Tensor& x = op.input(0);
  const Shape copies = op.shape(1);
  op.require(std::ssize(copies) == x.rank(), "{} multiples for the shape {}", copies.size(), x.shape());
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) shape.push_back(x.dim(axis) * copies[axis]);
  if (ir::is_empty(shape)) return filled(shape, ir::constant(x.type(), 0));
  return ir::map(shape, [&](Indices i) {
    for (int axis = 0; axis < x.rank(); ++axis) i[axis] = floor_mod(i[axis], x.dim(axis));
    return x(i);
  });
}

Results one_hot_op(OpContext& op) {
  const Tensor& labels = op.input(0);
  op.input(1, 0);
  const auto axis = op.attribute<int64_t>("axis");
  op.require(axis >= -1, "the axis {} is below -1", axis);
  return one_hot(labels, op.dimension(op.size(1)), op.axis(axis, labels.rank() + 1), op.input(2, 0)({}),
                 op.input(3, 0)({}));
}

Index range_length(OpContext& op) {
  if (is_integer(op.output_type())) {
    const Index sign = op.choose(op.size(2), 1, -1);
    const Index step = op.assumptions().shortened(sign * op.size(2));
    const Index span = op.assumptions().shortened(sign * (op.size(1) - op.size(0)));
    op.require(op.assume_non_negative(step - 1) && op.assume_non_negative(span), "the step does not lead to the limit");
    return ceil_div(span, step);
  }
  const auto scalar = [&](int place) {
    return op.is_for_gpu() ? ir::constant(op.literal(place).at(0)) : op.input(place)({});
  };
  const Expr start = scalar(0);
  const Expr limit = scalar(1);
  const Expr step = scalar(2);
  const Expr steps = cast(DType::kF64, abs((limit - start) / step));
  const Expr is_valid = select(step > 0.0, start <= limit, start >= limit) & (steps < 0x1p62);
  Index length = op.size_in(cast(DType::kI64, select(is_valid, ceil(steps), -1.0)));
  op.require(op.assume_non_negative(length), "the step does not lead to the limit");
  return length;
}

Results range(OpContext& op) {
  const Expr start = op.input(0, 0)({});
  op.input(1, 0);
  const Expr step = op.input(2, 0)({});
  const bool is_fused = (op.is_for_arm() || op.is_for_gpu()) && is_float(start.type()) && !is_half(start.type());
  return ir::map({op.dimension(range_length(op))}, [&](const Indices& i) {
    const Expr place = number(start.type(), i[0]);
    return is_fused ? ir::apply(Op::kMulAdd, {place, step, start}) : start + place * step;
  });
}

// TensorFlow registers uint16 too, and then rejects it.
constexpr TypeSet kTileTypes = kBoolean | kFloats | kSigned | TypeSet{DType::kU8, DType::kU32, DType::kU64};

constexpr OpRule kSpreadOps[] = {
    {"BroadcastTo", kMisc, kAnyType, broadcast, Work::kData, {1}},
    {"Empty", kPointwise, kAnyType, empty, Work::kData, {0}},
    {"Fill", kMisc, kAnyType, fill, Work::kData, {0}},
    {"OneHot", kMisc, kAnyType, one_hot_op, Work::kData, {1}},
    {"OnesLike", kMisc, kAnyType, filled_like<1>, Work::kSizeMath},
    {"Range", kMisc, kNumbers, range, Work::kData, InputSet::all()},
    {"Tile", kMisc, kTileTypes, tile, Work::kData, {1}},
    {"ZerosLike", kMisc, kAnyType, filled_like<0>, Work::kSizeMath},
};

}  // namespace

std::span<const OpRule> spread_ops() { return kSpreadOps; }

}  // namespace xlalite::ops
