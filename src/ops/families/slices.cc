// Ops that take parts of a tensor.
#include "ops/families/strided_slice.h"

namespace xlalite::ops {
namespace {

Tensor part_along(const Tensor& x, int axis, const Index& begin, const Index& size) {
  return ir::map(with(x.shape(), axis, size), [&](const Indices& i) { return x(with(i, axis, begin + i[axis])); });
}

Tensor part_from(const Tensor& x, const Indices& begins, const Shape& shape) {
  return ir::map(shape, [&](Indices i) {
    for (int axis = 0; axis < x.rank(); ++axis) i[axis] = i[axis] + begins[axis];
    return x(i);
  });
}

Results strided_slice(OpContext& op) {
  const Tensor& x = op.input(0);
  const StridedSlice slice(op, x.shape());
  return ir::map(slice.shape, [&](const Indices& i) {
    Indices position;
    for (const auto& [begin, stride, axis] : slice.axes)
      position.push_back(axis < 0 ? begin : begin + i[axis] * stride);
    return x(position);
  });
}

// Puts dy where the slice came from, and zeros everywhere else.
Results strided_slice_grad(OpContext& op) {
  const Shape whole = op.shape(0);
  const Tensor& dy = op.input(4);
  const StridedSlice slice(op, whole, dy.shape());
  op.require_equal(slice.shape, dy.shape(), "the shapes of the slice and its gradient");
  const Tensor zeros = filled(whole, ir::constant(dy.type(), 0));
  const bool moves =
      std::ranges::any_of(slice.axes, [](const StridedSlice::Axis& axis) { return axis.begin.reads_data(); });
  if (!moves || ir::is_empty(whole) || ir::is_empty(slice.shape)) return slice.put_into(zeros, dy);
  return slice.scattered_into_zeros(op, whole, dy);
}

Results slice(OpContext& op) {
  const Tensor& x = op.input(0);
  require_rank_at_most(op, x.shape(), 8);
  op.require_equal(op.input(1).shape(), {x.rank()}, "the shape of the beginnings and the rank");
  op.require_equal(op.input(2).shape(), {x.rank()}, "the shape of the sizes and the rank");
  Indices begins = op.places(1);
  Shape shape = op.sizes(2);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (begins[axis].reads_data() && op.surely_non_negative(shape[axis])) {
      shape[axis] = op.dimension(shape[axis]);
      begins[axis] = checked_window(op, begins[axis], shape[axis], x.dim(axis));
      continue;
    }
    if (begins[axis].reads_data()) begins[axis] = op.sizes(1)[axis];
    const Index rest = x.dim(axis) - begins[axis];
    op.require(op.assume_non_negative(shape[axis] + 1), "a size is below -1");
    shape[axis] = op.dimension(op.choose(shape[axis], shape[axis], rest));
    op.require(op.assume_non_negative(begins[axis]) && op.assume_non_negative(rest - shape[axis]),
               "the slice leaves axis {} of the shape {}", axis, x.shape());
  }
  return part_from(x, begins, shape);
}

// The places of a window of this shape, moved so that it lies inside the tensor.
Indices window_in(OpContext& op, const Tensor& x, const Shape& window, int place) {
  op.require(std::ssize(window) == x.rank(), "the shapes {} and {} differ in rank", x.shape(), window);
  op.require_equal(op.input(place).shape(), {x.rank()}, "the shape of the beginnings and the rank");
  Indices begins;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Index room = x.dim(axis) - window[axis];
    op.surely_equal(room, 0);  // Two open sizes then become one.
    op.require(op.assume_non_negative(room), "a window of {} leaves the shape {}", window, x.shape());
    begins.push_back(room == 0 ? 0 : clamped(op.input(place)({axis}), room + 1));
  }
  return begins;
}

Results dynamic_slice(OpContext& op) {
  const Tensor& x = op.input(0);
  const Shape shape = op.shape(2);
  return part_from(x, window_in(op, x, shape, 1), shape);
}

Results dynamic_update_slice(OpContext& op) {
  const Tensor& x = op.input(0);
  const Tensor& values = op.input(1);
  const Indices begins = window_in(op, x, values.shape(), 2);
  if (ir::is_empty(values.shape())) return x;
  if (values.shape() == x.shape()) return values;
  const Tensor result = ir::map(x.shape(), [&](const Indices& i) {
    Indices position = i;
    Expr is_new = ir::boolean(true);
    Expr guard = is_new;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (values.dim(axis) == x.dim(axis)) continue;
      const Index step = i[axis] - begins[axis];
      const bool is_single = values.dim(axis) == 1;
      position[axis] = is_single ? 0 : step;
      is_new = is_new & within(step, values.dim(axis));
      if (!is_single) guard = guard & within(step, values.dim(axis));
    }
    return select(is_new, load(values, position, guard), x(i));
  });
  constexpr int64_t kLeastGrowth = 4;  // A scatter may write single elements.
  if (!op.is_for_gpu() && example(element_count(values.shape())) * kLeastGrowth <= example(element_count(x.shape())))
    op.updates().add(result, StridedSlice(begins, values.shape()).scattered_into(x, values));
  return result;
}

Results split(OpContext& op) {
  const Tensor& x = op.input(1);
  op.input(0, 0);
  const int axis = op.axis(op.constant(0), x.rank());
  const auto count = op.attribute<int64_t>("num_split");
  op.require(op.assume_equal(floor_mod(x.dim(axis), count), 0), "axis {} of the shape {} does not divide by {}", axis,
             x.shape(), count);
  const Index size = op.dimension(floor_div(x.dim(axis), count));
  Results parts;
  for (int64_t part = 0; part < count; ++part) parts.push_back(part_along(x, axis, size * part, size));
  return parts;
}

Results split_v(OpContext& op) {
  const Tensor& x = op.input(0);
  const int axis = op.axis(op.constant(2), x.rank());
  op.require_equal(op.input(1).shape(), {op.attribute<int64_t>("num_split")}, "the numbers of sizes and of parts");
  require_countable(op, x.dim(axis), op.input(1).type());
  Indices sizes = op.sizes(1);
  Index rest = x.dim(axis);
  const bool has_fixed_gap = std::ranges::count(sizes, Index(-1)) > 0;
  Indices is_open;
  Index open = 0;
  for (const Index& size : sizes) {
    is_open.push_back(has_fixed_gap && size != -1 ? 0 : op.choose(size, 0, 1));
    open = op.assumptions().shortened(open + is_open.back());
    op.require(
        op.assume_non_negative(size + is_open.back()) && op.assume_non_negative((sizes.size() > 1 ? 1 : 0) - open),
        "only one of several sizes may be negative, and it must be -1");
    rest = op.assumptions().shortened(rest - size - is_open.back());
  }
  op.require(op.assume_equal(rest * (1 - open), 0), "the sizes do not add up to axis {} of {}", axis, x.shape());
  for (size_t at = 0; Index & size : sizes) size = size + is_open[at++] * (rest + 1);
  Results parts;
  Index begin = 0;
  for (const Index& size : sizes) {
    parts.push_back(part_along(x, axis, begin, op.dimension(size)));
    begin = begin + size;
  }
  return parts;
}

Results unpack(OpContext& op) {
  const Tensor& x = op.input(0);
  const int axis = op.axis(op.attribute<int64_t>("axis", 0), x.rank());
  const auto count = op.attribute<int64_t>("num");
  op.require_equal({x.dim(axis)}, {count}, "the size of the axis and the number of parts");
  Results parts;
  for (int64_t part = 0; part < count; ++part) {
    parts.push_back(ir::map(erased(x.shape(), axis), [&](const Indices& i) { return x(inserted(i, axis, part)); }));
  }
  return parts;
}

constexpr OpRule kSliceOps[] = {
    {"Slice", kMisc, kAnyType, slice, Work::kSizeMath, {1, 2}},
    {"Split", kMisc, kAnyType, split, Work::kSizeMath, {}, {0}},
    {"SplitV", kMisc, kAnyType, split_v, Work::kSizeMath, {1}, {2}},
    {"StridedSlice", kMisc, kAnyType, strided_slice, Work::kSizeMath, {1, 2, 3}},
    {"StridedSliceGrad", kMisc, kAnyType, strided_slice_grad, Work::kData, {0, 1, 2, 3}},
    {"Unpack", kMisc, kAnyType, unpack, Work::kSizeMath},
    {"XlaDynamicSlice", kNoCategory, kAnyType, dynamic_slice, Work::kData, {2}},
    {"XlaDynamicUpdateSlice", kNoCategory, kAnyType, dynamic_update_slice},
};

}  // namespace

std::span<const OpRule> slice_ops() { return kSliceOps; }

}  // namespace xlalite::ops
