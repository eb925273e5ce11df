// The meaning of the masks and bounds of StridedSlice.
#pragma once

#include "ops/core/helpers.h"

namespace xlalite::ops {

struct StridedSlice {
  // What is taken of one axis of the whole tensor.
  struct Axis {
    Index begin = 0;
    int64_t stride = 1;
    int result_axis = -1;  // None if the axis is dropped.
  };

  // Reads begin, end and strides from the inputs 1 to 3. A gradient knows the shape that the slice has.
  StridedSlice(OpContext& op, const Shape& whole, const Shape& known = {});
  StridedSlice(const Indices& begins, Shape sizes);

  // `whole`, with `values` where the slice is.
  Tensor put_into(const Tensor& whole, const Tensor& values) const;
  // The same as a scatter, whose time follows from the slice.
  Tensor scattered_into(const Tensor& whole, const Tensor& values) const;
  // The same into zeros, as a gradient is. A loop may add the result to a total row by row (ops/control/totals.h).
  Tensor scattered_into_zeros(OpContext& op, const Shape& whole, const Tensor& values) const;

  std::vector<Axis> axes;
  Shape shape;
};

// Falls back unless `size` elements from the computed place `begin` lie within `dim`. Gives the place.
Index checked_window(OpContext& op, const Index& begin, const Index& size, const Index& dim);

}  // namespace xlalite::ops
