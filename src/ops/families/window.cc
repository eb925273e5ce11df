#include "ops/families/window.h"

namespace xlalite::ops {

Window::Window(OpContext& op, const Shape& input, Dims sizes, Dims strides)
    : input(input), sizes(std::move(sizes)), strides(std::move(strides)) {
  const size_t rank = input.size();
  const auto padding = op.attribute<std::string>("padding");
  const Dims given = padding == "EXPLICIT" ? op.attribute<Dims>("explicit_paddings") : Dims(2 * rank);
  op.require(this->sizes.size() == rank && this->strides.size() == rank && given.size() == 2 * rank,
             "the window does not have the rank of the shape {}", input);
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t size = this->sizes[axis];
    const int64_t stride = this->strides[axis];
    op.require(size > 0 && stride > 0, "a window has the size {} and the stride {}", size, stride);
    if (size > 1) extents.emplace_back(size);
    if (padding == "SAME") {
      output.push_back(ceil_div(input[axis], stride));
      const Index overhang = (output.back() - 1) * stride + size - input[axis];
      // In three dimensions TensorFlow then moves the windows towards the middle, unless it uses oneDNN.
      op.require(rank < 5 || stride <= size + 1 || op.assume_non_negative(overhang + 1),
                 "the windows leave out the last {} cells of an axis", -example(overhang));
      before.push_back(floor_div(max(overhang, 0), 2));
    } else {
      before.emplace_back(given[2 * axis]);
      const Index room = before.back() + input[axis] + given[2 * axis + 1] - size;
      // TensorFlow's division rounds towards zero.
      const Index windows = floor_div(room, stride) + 1;
      if (!op.assumptions().specializes(room)) {
        op.require(op.assume_non_negative(room + 2 * stride - 1), "a window is too large for the shape {}", input);
        output.push_back(op.dimension(max(windows, 0)));
        continue;
      }
      const bool is_none =
          example(room) < -stride && !op.is_non_negative(room + stride) && op.is_non_negative(room + 2 * stride - 1);
      output.push_back(is_none ? 0 : op.dimension(windows));
    }
  }
  // For an input that is too short, oneDNN's kernels raise an error or return its shape, by the op and the version.
  op.require(!may_fall_back_to_onednn(op) || op.assume_source(output, input), "the input of shape {} holds no window",
             input);
}

Indices Window::cell(const Indices& position, const Indices& offset) const {
  Indices at;
  auto next = offset.begin();
  for (size_t axis = 0; axis < input.size(); ++axis) {
    at.push_back(position[axis] * strides[axis] - before[axis] + (sizes[axis] > 1 ? *next++ : 0));
  }
  return at;
}

Tensor Window::folded(Op fold, const Tensor& x, const Expr& padding) const {
  return ir::reduce(fold, output, extents,
                    [&](const Indices& i, const Indices& r) { return element_or(x, cell(i, r), padding); });
}

Index Window::cells_inside(const Indices& position) const {
  const Indices first = cell(position, Indices(extents.size()));
  Index count = 1;
  for (size_t axis = 0; axis < input.size(); ++axis) {
    if (sizes[axis] > 1) count = count * (min(first[axis] + sizes[axis], input[axis]) - max(first[axis], 0));
  }
  return count;
}

}  // namespace xlalite::ops
