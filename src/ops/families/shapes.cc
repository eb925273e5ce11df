// Ops that read shapes, or give the same elements another shape or order.
#include <algorithm>

#include "ops/core/helpers.h"

namespace xlalite::ops {
namespace {

Results identity(OpContext& op) { return {op.inputs().begin(), op.inputs().end()}; }
Results literal(OpContext& op) { return ir::constant(op.attribute<Literal>("value")); }

Results shapes(OpContext& op) {
  Results results;
  for (const Tensor& x : op.inputs()) results.push_back(size_tensor(op, op.output_type(), {x.rank()}, x.shape()));
  return results;
}

Results size(OpContext& op) { return size_tensor(op, op.output_type(), {}, {element_count(op.input(0).shape())}); }
Results rank(OpContext& op) { return size_tensor(op, op.output_type(), {}, {op.input(0).rank()}); }

// What a size of -1 stands for, beside the sizes `known`. If one of those is 0, it comes from the sizes that are not.
Index missing_size(OpContext& op, Shape whole, Shape known) {
  const Index has_no_zero = op.has_elements(known);
  for (const Index& size : Shape(known)) {
    if (op.assumptions().specializes(size) || std::ranges::count(whole, size) == 0) continue;
    whole.erase(std::ranges::find(whole, size));
    known.erase(std::ranges::find(known, size));
  }
  const auto without_zeros = [&](Shape shape) {
    for (Index& size : shape) size = op.has_elements({size}) == 1 ? size : max(size, 1);
    return element_count(shape);
  };
  const Index total = op.choose(has_no_zero - 1, element_count(whole), without_zeros(whole));
  return op.assumptions().shortened(floor_div(total, without_zeros(known)));
}

Results reshape(OpContext& op) {
  const Tensor& x = op.input(0);
  op.require(op.input(1).rank() <= 1, "the sizes have the shape {}", op.input(1).shape());
  Shape shape = op.sizes(1);
  const bool has_fixed_gap = std::ranges::count(shape, Index(-1)) > 0;
  Shape known;
  Indices is_missing;
  Index missing = 0;
  for (Index& size : shape) {
    is_missing.push_back(has_fixed_gap && size != -1 ? 0 : op.choose(size, 0, 1));
    missing = missing + is_missing.back();
    op.require(is_missing.back() == 0 || (op.assume_non_negative(size + 1) && op.assume_non_negative(1 - missing)),
               "only one size may be negative, and it must be -1");
    if (is_missing.back() == 0) size = op.dimension(size);
    if (is_missing.back() != 1) known.push_back(is_missing.back() == 0 ? size : max(size, is_missing.back()));
  }
  const Index gap = missing == 0 ? 0 : missing_size(op, x.shape(), known);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (is_missing[axis] == 0) continue;
    shape[axis] =
        op.dimension(is_missing[axis] == 1 ? gap : op.assumptions().named(max(shape[axis], is_missing[axis] * gap)));
  }
  op.require_equal({element_count(x.shape())}, {element_count(shape)}, "the numbers of elements");
  return reshaped(x, shape);
}

Results expand_dims(OpContext& op) {
  const Tensor& x = op.input(0);
  const int axis = op.axis(op.constant(1), x.rank() + 1);
  return ir::map(inserted(x.shape(), axis, 1), [&](const Indices& i) { return x(erased(i, axis)); });
}

Results squeeze(OpContext& op) {
  const Tensor& x = op.input(0);
  Axes asked;
  for (const int64_t number : op.attribute<Dims>("squeeze_dims", Dims())) asked.push_back(op.axis(number, x.rank()));
  Axes dropped;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!asked.empty() && std::ranges::count(asked, axis) == 0) continue;
    const bool is_one = asked.empty() ? op.are_equal(x.dim(axis), 1) : op.assume_equal(x.dim(axis), 1);
    op.require(is_one || asked.empty(), "the axis {} of the shape {} is not 1", axis, x.shape());
    if (is_one) dropped.push_back(axis);
  }
  return ir::map(outside(x.shape(), dropped), [&](Indices i) {
    for (const int axis : dropped) i = inserted(i, axis, 0);
    return x(i);
  });
}

Results transpose(OpContext& op) {
  const Tensor& x = op.input(0);
  op.input(1, 1);
  Axes order;
  for (const int64_t number : op.constants(1)) order.push_back(op.axis(number, x.rank()));
  const auto is_once = [&](int axis) { return std::ranges::count(order, axis) == 1; };
  op.require(std::ssize(order) == x.rank() && std::ranges::all_of(order, is_once), "[{}] is no order of {} axes",
             join(order), x.rank());
  return transposed(x, order);
}

Tensor reversed(OpContext& op, const Axes& axes) {
  const Tensor& x = op.input(0);
  require_rank_at_most(op, x.shape(), 8);
  return ir::map(x.shape(), [&](Indices i) {
    for (const int axis : axes) i[axis] = x.dim(axis) - 1 - i[axis];
    return x(i);
  });
}

Results reverse_by_mask(OpContext& op) {
  op.require_equal(op.input(1).shape(), {op.input(0).rank()}, "the shape of the mask and the rank");
  op.require(op.input(0).rank() == 0 || op.assume_elements({op.input(0).dim(0)}), "the first axis is empty");
  const Dims mask = op.constants(1);
  Axes axes;
  for (int axis = 0; axis < std::ssize(mask); ++axis) {
    if (mask[axis] != 0) axes.push_back(axis);
  }
  return reversed(op, axes);
}

Results reverse(OpContext& op) {
  op.input(1, 1);
  Axes axes;
  for (const int64_t number : op.constants(1)) {
    axes.push_back(op.axis(number, op.input(0).rank()));
    op.require(std::ranges::count(axes, axes.back()) == 1, "the axis {} comes twice", axes.back());
  }
  return reversed(op, axes);
}

// Along each axis it is two pieces, which change places.
Results roll(OpContext& op) {
  Tensor x = op.input(0);
  op.require(x.rank() > 0 && op.input(1).rank() <= 1, "the input is a scalar, or the shifts are no vector");
  op.require_equal(op.input(1).shape(), op.input(2).shape(), "the shapes of the shifts and of the axes");
  const Indices shifts = op.places(1);
  for (size_t place = 0; const int64_t number : op.constants(2)) {
    const int axis = op.axis(number, x.rank());
    if (ir::is_empty(x.shape())) continue;
    const Index shift = floor_mod(shifts[place++], x.dim(axis));
    x = ir::map(x.shape(), [&](const Indices& i) {
      const Index from = i[axis] - shift;
      if (shift.reads_data()) return x(with(i, axis, floor_mod(from, x.dim(axis))));
      return select(holds(from), load(x, with(i, axis, from), holds(from)),
                    load(x, with(i, axis, from + x.dim(axis)), holds(-from - 1)));
    });
  }
  return x;
}

// The attribute is absent if even the rank is open.
Results ensure_shape(OpContext& op) {
  if (!op.node().attributes.contains("shape")) return op.input(0);
  const auto sizes = op.attribute<Dims>("shape");
  const Tensor& x = op.input(0, static_cast<int>(sizes.size()));
  for (int axis = 0; axis < x.rank(); ++axis) {
    op.require(sizes[axis] == graph::ValueType::kOpen || op.assume_equal(x.dim(axis), sizes[axis]),
               "axis {} of the shape {} must be {}", axis, x.shape(), sizes[axis]);
  }
  return x;
}

constexpr OpRule kShapeOps[] = {
    {"ConjugateTranspose", kPointwise, kAnyType, transpose, Work::kData, {}, {1}},
    {"Const", kPointwise | kMisc, kAnyType, literal, Work::kShapeOnly},
    {"EnsureShape", kNoCategory, kAnyType, ensure_shape, Work::kView},
    {"ExpandDims", kMisc, kAnyType, expand_dims, Work::kView, {}, {1}},
    {"Identity", kPointwise, kAnyType, identity, Work::kView},
    {"IdentityN", kPointwise, kAnyType, identity, Work::kView},
    {"NoOp", kMisc, kAnyType, identity, Work::kView},
    {"PlaceholderWithDefault", kPointwise, kAnyType, identity, Work::kView},
    {"PreventGradient", kPointwise, kAnyType, identity, Work::kView},
    {"Rank", kMisc, kAnyType, rank, Work::kShapeOnly},
    {"Reshape", kMisc, kAnyType, reshape, Work::kView, {1}},
    {"Reverse", kMisc, kAnyType, reverse_by_mask, Work::kSizeMath, {}, {1}},
    {"ReverseV2", kMisc, kAnyType, reverse, Work::kSizeMath, {}, {1}},
    {"Roll", kNoCategory, kAnyType, roll, Work::kData, {1}, {2}},
    {"Shape", kMisc, kAnyType, shapes, Work::kShapeOnly},
    {"ShapeN", kMisc, kAnyType, shapes, Work::kShapeOnly},
    {"Size", kMisc, kAnyType, size, Work::kShapeOnly},
    {"Snapshot", kPointwise, kAnyType, identity, Work::kSizeMath},
    {"Squeeze", kMisc, kAnyType, squeeze, Work::kView},
    {"StopGradient", kPointwise, kAnyType, identity, Work::kView},
    {"Transpose", kPointwise | kMisc, kAnyType, transpose, Work::kSizeMath, {}, {1}},
};

}  // namespace

std::span<const OpRule> shape_ops() { return kShapeOps; }

}  // namespace xlalite::ops
