#include "ops/families/strided_slice.h"

#include <bit>

#include "ir/rewrite.h"

namespace xlalite::ops {

Index checked_window(OpContext& op, const Index& begin, const Index& size, const Index& dim) {
  const Index starts = dim - size + 1;
  op.require(op.assume_non_negative(starts - 1), "a slice of {} leaves an axis of {}", example(size), example(dim));
  op.check("a slice leaves its tensor", {},
           [&](const Indices&) { return (index_value(begin) >= 0.0) & (index_value(begin) < index_value(starts)); });
  return clamped(begin, starts);
}

StridedSlice::StridedSlice(const Indices& begins, Shape sizes) : shape(std::move(sizes)) {
  for (const Index& begin : begins) axes.push_back({begin, 1, static_cast<int>(axes.size())});
}

StridedSlice::StridedSlice(OpContext& op, const Shape& whole, const Shape& known) {
  require_rank_at_most(op, whole, 8);
  for (const int place : {1, 2, 3}) op.input(place, 1);
  const Indices begins = op.places(1);
  const Indices ends = op.places(2);
  const Dims strides = op.constants(3);
  const auto count = static_cast<int>(strides.size());
  op.require(std::ssize(begins) == count && std::ssize(ends) == count && count < 32,
             "begin, end and strides differ in length");
  const auto has = [&](const char* mask, int item) { return (op.attribute<int64_t>(mask, 0) >> item & 1) != 0; };
  op.require(std::popcount(static_cast<uint64_t>(op.attribute<int64_t>("ellipsis_mask", 0))) <= 1, "two ellipses");

  const auto take = [&](const Index& begin, int64_t stride, const Index& size) {
    axes.push_back({begin, stride, static_cast<int>(shape.size())});
    shape.push_back(size);
  };
  const auto take_all_but = [&](size_t left) {
    while (axes.size() + left < whole.size()) take(0, 1, whole[axes.size()]);
  };
  for (int item = 0; item < count; ++item) {
    if (has("ellipsis_mask", item)) {
      size_t left = 0;
      for (int later = item + 1; later < count; ++later) left += has("new_axis_mask", later) ? 0 : 1;
      take_all_but(left);
      continue;
    }
    if (has("new_axis_mask", item)) {
      shape.emplace_back(1);
      continue;
    }
    const int64_t stride = strides[item];
    op.require(axes.size() < whole.size(), "too many indices for the shape {}", whole);
    op.require(stride != 0 && stride != INT64_MIN, "a stride is {}", stride);
    const Index& dim = whole[axes.size()];
    const auto from_front = [&](const Index& at) { return op.choose(at, at, at + dim); };
    if (has("shrink_axis_mask", item)) {
      if (const Index& given = begins[item]; given.reads_data()) {
        op.require(stride > 0 && op.assume_elements({dim}), "an index is out of range for the shape {}", whole);
        const Expr number = index_value(given);
        op.check(kBadIndex, {},
                 [&](const Indices&) { return (number >= index_value(-dim)) & (number < index_value(dim)); });
        axes.push_back({clamped(select(number < 0.0, number + index_value(dim), number), dim), 1, -1});
        continue;
      }
      const Index at = from_front(begins[item]);
      op.require(stride > 0 && op.assume_non_negative(at) && op.assume_non_negative(dim - 1 - at),
                 "the index {} is out of range for the shape {}", example(at), whole);
      axes.push_back({at, 1, -1});
      continue;
    }
    // A window mostly lies inside its axis, and then keeps its length. TensorFlow would shorten one that does not.
    const bool may_be_window =
        stride == 1 && begins[item].reads_data() && !has("begin_mask", item) && !has("end_mask", item);
    if (may_be_window && !op.is_last_resort()) {
      const Index span =
          shape.size() < known.size() ? known[shape.size()] : op.place_terms(2)[item] - op.place_terms(1)[item];
      if (!span.reads_data() && op.surely_non_negative(span - 1) && op.surely_non_negative(dim - span)) {
        op.check("a slice changes its length", {},
                 [&](const Indices&) { return equal(index_value(ends[item] - begins[item]), index_value(span)); });
        take(checked_window(op, begins[item], span, dim), 1, op.dimension(span));
        continue;
      }
    }
    const Index low = stride > 0 ? 0 : -1;
    const Index high = dim + low;
    const auto bound = [&](const char* mask, int place, const Index& given, bool open_is_low) {
      if (has(mask, item)) return open_is_low ? low : high;
      return op.assumptions().clamp(from_front(given.reads_data() ? op.sizes(place)[item] : given), low, high);
    };
    const Index begin = bound("begin_mask", 1, begins[item], stride > 0);
    const Index end = bound("end_mask", 2, ends[item], stride < 0);
    const Index span = stride > 0 ? end - begin : begin - end;
    const Index length = floor_div(span - 1, std::abs(stride)) + 1;
    if (op.assumptions().specializes(span)) {
      take(begin, stride, op.is_non_negative(span - 1) ? op.dimension(length) : 0);
    } else {
      take(begin, stride,
           op.dimension(op.surely_non_negative(length) ? length : op.assumptions().named(max(length, 0))));
    }
  }
  take_all_but(0);
}

Tensor StridedSlice::put_into(const Tensor& whole, const Tensor& values) const {
  return ir::map(whole.shape(), [&](const Indices& i) {
    Indices position(values.rank());
    Expr is_taken = ir::boolean(true);
    for (size_t k = 0; k < i.size(); ++k) {
      const auto& [begin, stride, axis] = axes[k];
      const Index distance = stride > 0 ? i[k] - begin : begin - i[k];
      const Index steps = floor_div(distance, std::abs(stride));
      is_taken =
          is_taken & holds(-floor_mod(distance, std::abs(stride))) & within(steps, axis < 0 ? 1 : values.dim(axis));
      if (axis >= 0) position[axis] = steps;
    }
    return select(is_taken, load(values, position, is_taken), whole(i));
  });
}

// Each row of the scatter is a run of elements that lie together in the whole.
Tensor StridedSlice::scattered_into(const Tensor& whole, const Tensor& values) const {
  Shape taken;
  for (const Axis& axis : axes) taken.push_back(axis.result_axis < 0 ? 1 : shape[axis.result_axis]);
  int outer = whole.rank();
  while (outer > 0 && axes[outer - 1].stride == 1 && taken[outer - 1] == whole.dim(outer - 1)) --outer;

  const Shape rows = part(whole.shape(), 0, outer);
  const Shape extents = {element_count(rows), element_count(tail(taken, outer)), element_count(part(taken, 0, outer))};
  const Tensor before = reshaped(whole, {extents[0], extents[1]});
  const Tensor runs = reshaped(values, {extents[2], extents[1]});
  const auto put = [&](const Indices& i) {
    Indices at = unflatten(i[2], part(taken, 0, outer));
    for (int axis = 0; axis < outer; ++axis) at[axis] = axes[axis].begin + at[axis] * axes[axis].stride;
    return ir::apply(Op::kPut, {index_value(flat_offset(at, rows)), runs({i[2], i[1]}), before({i[0], i[1]})});
  };
  return reshaped(ir::scatter(Op::kPut, extents, put), whole.shape());
}

Tensor StridedSlice::scattered_into_zeros(OpContext& op, const Shape& whole, const Tensor& values) const {
  Tensor result = scattered_into(filled(whole, ir::constant(values.type(), 0)), values);
  op.slices_in_zeros().push_back(ir::viewed_by(result));
  return result;
}

}  // namespace xlalite::ops
