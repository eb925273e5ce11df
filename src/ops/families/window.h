// A window that slides over a tensor, with TensorFlow's three kinds of padding.
#pragma once

#include "ops/core/helpers.h"

namespace xlalite::ops {

struct Window {
  // `sizes` and `strides` have one number for each axis. The padding comes from the op's attributes.
  Window(OpContext& op, const Shape& input, Dims sizes, Dims strides);

  // The cell of the input at `offset` in the window of `position`. `offset` runs over `extents`.
  Indices cell(const Indices& position, const Indices& offset) const;
  // How many cells of the window of `position` lie inside the input.
  Index cells_inside(const Indices& position) const;

  Shape input;
  Dims sizes;
  Dims strides;
  Indices before;  // The padding in front of each axis.
  Shape output;
  Shape extents;  // The sizes above 1.
};

}  // namespace xlalite::ops
