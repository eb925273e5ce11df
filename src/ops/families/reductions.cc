// Reductions over axes.
#include <algorithm>
#include <utility>

#include "ops/control/broadcast_gradients.h"
#include "ops/core/helpers.h"

namespace xlalite::ops {
namespace {

Axes reduced_axes_of(OpContext& op) {
  Axes axes;
  for (const int64_t number : op.constants(1)) axes.push_back(op.axis(number, op.input(0).rank()));
  std::ranges::sort(axes);
  op.require(std::ranges::adjacent_find(axes) == axes.end(), "the axes [{}] hold one twice", join(axes));
  return axes;
}

// Folds in the type `wide`, and lets `finish` make the result from the total and the number of its terms.
Tensor reduction(OpContext& op, Op fold, DType wide, const std::function<Expr(const Expr&, const Index&)>& finish) {
  const Tensor& x = op.input(0);
  const Axes axes = reduced_axes_of(op);
  Index count = 1;
  Shape kept = x.shape();
  for (const int axis : axes) count = count * std::exchange(kept[axis], 1);
  const Shape shape = op.attribute<bool>("keep_dims", false) ? kept : outside(kept, axes);
  if (count == 1) return reshaped(x, shape);
  const Tensor total = reduce_axes(fold, x.shape(), axes, [&](const Indices& i) { return cast(wide, x(i)); });
  return reshaped(ir::map(total.shape(), [&](const Indices& i) { return cast(x.type(), finish(total(i), count)); }),
                  shape);
}

// Sums along each axis that was broadcast from the given shape. See ops/control/broadcast_gradients.h.
Tensor sum_to_shape(OpContext& op) {
  const Tensor x = converted(op.input(0), accumulation_type(op.input(0).type()));
  Shape shape = op.shape(1);
  const Shape other = op.shape(2);
  const Shape both = broadcast_shape(op, {shape, other});
  const auto covered = static_cast<int>(both.size());
  op.require(covered <= x.rank(), "the shapes {} and {} do not broadcast to {}", shape, other, x.shape());
  op.require_equal(both, part(x.shape(), 0, covered), "the broadcast shape and that of its gradient");
  for (const Shape& one : {shape, other}) broadcast_position(op, one, both, ir::axes_of(both));
  shape = joined({Shape(covered - shape.size(), 1), shape, tail(x.shape(), covered)});
  if (shape == x.shape()) return op.input(0);
  Axes summed;
  Shape extents;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Index terms = x.dim(axis) - shape[axis] + 1;
    if (terms == 1) continue;
    summed.push_back(axis);
    extents.push_back(shape[axis] == 1 ? terms : op.assumptions().named(terms));
  }
  const auto term = [&](Indices i, const Indices& r) {
    for (size_t at = 0; const int axis : summed) i[axis] = (shape[axis] == 1 ? 0 : i[axis]) + r[at++];
    return x(i);
  };
  return converted(ir::reduce(Op::kAdd, shape, extents, term), op.input(0).type());
}

template <Op kFold>
Results fold(OpContext& op) {
  if (op.attribute<bool>(kSumsToShape, false)) return sum_to_shape(op);
  const DType type = op.input(0).type();
  const bool needs_width = is_half(type) || kFold == Op::kAdd || kFold == Op::kMul;
  return reduction(op, kFold, needs_width ? accumulation_type(type) : type,
                   [](const Expr& total, const Index&) { return total; });
}

Results mean(OpContext& op) {
  const DType type = op.input(0).type();
  const DType wide = is_float(type) ? accumulation_type(type) : (is_signed(type) ? DType::kI64 : DType::kU64);
  return reduction(op, Op::kAdd, wide,
                   [&](const Expr& total, const Index& count) { return total / number(wide, count); });
}

// The first place that holds the best number. A row of NaNs, or of the worst finite value and beyond, gives 0.
template <Op kFold>
Results arg_best(OpContext& op) {
  const Tensor x = converted(op.input(0), is_half(op.input(0).type()) ? DType::kF32 : op.input(0).type());
  op.input(1, 0);
  const int axis = op.axis(op.constant(1), x.rank());
  op.require(op.assume_elements({x.dim(axis)}), "the axis {} of the shape {} is empty", axis, x.shape());
  require_rank_at_most(op, x.shape(), 7);
  const DType place_type = op.assume_non_negative(INT32_MAX - 1 - x.dim(axis)) ? DType::kI32 : DType::kI64;
  const Expr none = ir::constant(Scalar::highest(place_type));

  const Op pick = x.type() == DType::kBool ? (kFold == Op::kMaxNumber ? Op::kOr : Op::kAnd) : kFold;
  const Tensor best = reduce_axes(pick, x.shape(), {axis}, x);
  const Tensor first = reduce_axes(Op::kMin, x.shape(), {axis}, [&](const Indices& i) {
    return select(equal(x(i), best(erased(i, axis))), number(place_type, i[axis]), none);
  });
  return ir::map(first.shape(), [&](const Indices& i) {
    if (!is_float(x.type())) return cast(op.output_type(), first(i));
    const Expr largest = cast(x.type(), ir::constant(Scalar::largest_finite(op.input(0).type())));
    return cast(op.output_type(),
                select(kFold == Op::kMaxNumber ? best(i) > -largest : best(i) < largest, first(i), 0.0));
  });
}

// Half the sum of the squares.
Results l2_loss(OpContext& op) {
  const Tensor x = converted(op.input(0), accumulation_type(op.output_type()));
  const auto term = [&](const Indices& i) { return x(i) * x(i) * 0.5; };
  return converted(reduce_axes(Op::kAdd, x.shape(), all_axes(x.rank()), term), op.output_type());
}

// The sum of each channel.
Results bias_gradient(OpContext& op) {
  const Tensor x = converted(op.input(0), accumulation_type(op.output_type()));
  op.require(x.rank() >= 2, "the gradient of shape {} must have at least two axes", x.shape());
  return converted(reduce_axes(Op::kAdd, x.shape(), erased(all_axes(x.rank()), channel_axis(op, x)), x),
                   op.output_type());
}

// out[i...] = x[i..., i...]
Results diagonal(OpContext& op) {
  const Tensor& x = op.input(0);
  op.require(x.rank() > 0, "the input is a scalar");
  const Shape shape = part(x.shape(), 0, x.rank() / 2);
  op.require_equal(shape, tail(x.shape(), x.rank() / 2), "the two halves of the shape");
  return ir::map(shape, [&](const Indices& i) { return x(joined({i, i})); });
}

constexpr OpRule kReductionOps[] = {
    {"All", kReduction, kBoolean, fold<Op::kAnd>, Work::kData, {}, {1}},
    {"Any", kReduction, kBoolean, fold<Op::kOr>, Work::kData, {}, {1}},
    {"ArgMax", kPointwiseReduction, kAnyType, arg_best<Op::kMaxNumber>, Work::kData, {}, {1}},
    {"ArgMin", kPointwiseReduction, kAnyType, arg_best<Op::kMinNumber>, Work::kData, {}, {1}},
    {"BiasAddGrad", kWindowPointwise, kNumbers, bias_gradient},
    {"DiagPart", kPointwiseReduction, kNumbers, diagonal},
    {"L2Loss", kPointwiseReduction, kFloats, l2_loss},
    {"Max", kReduction, kNumbers, fold<Op::kMax>, Work::kSizeMath, {}, {1}},
    {"Mean", kReduction, kNumbers, mean, Work::kData, {}, {1}},
    {"Min", kReduction, kNumbers, fold<Op::kMin>, Work::kSizeMath, {}, {1}},
    {"Prod", kReduction, kNumbers, fold<Op::kMul>, Work::kSizeMath, {}, {1}},
    {"Sum", kReduction, kNumbers, fold<Op::kAdd>, Work::kSizeMath, {}, {1, 2}},
};

}  // namespace

std::span<const OpRule> reduction_ops() { return kReductionOps; }

}  // namespace xlalite::ops
