// Ops that put a border around a tensor.
#include "ops/families/strided_slice.h"

namespace xlalite::ops {
namespace {

struct Padding {
  Index before;
  Index after;
};

// TensorFlow has no kernels above `most_rank`.
std::vector<Padding> paddings_of(OpContext& op, int most_rank) {
  const Tensor& x = op.input(0);
  require_rank_at_most(op, x.shape(), most_rank);
  op.require_equal(op.input(1).shape(), {x.rank(), 2}, "the shape of the paddings and [rank, 2]");
  const Indices sizes = op.sizes(1);
  for (const Index& size : sizes) op.require(op.assume_non_negative(size), "a padding is {}", example(size));
  std::vector<Padding> paddings;
  for (size_t k = 0; k < sizes.size(); k += 2) paddings.push_back({sizes[k], sizes[k + 1]});
  return paddings;
}

Shape padded(OpContext& op, Shape shape, const std::vector<Padding>& paddings) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] = op.dimension(paddings[axis].before + shape[axis] + paddings[axis].after);
  }
  return shape;
}

// The gradient of a slice at a computed place: its paddings move, and their sum stays. Null for another padding.
Tensor pad_at_computed_place(OpContext& op) {
  const Tensor& x = op.input(0);
  require_rank_at_most(op, x.shape(), 6);
  op.require_equal(op.input(1).shape(), {x.rank(), 2}, "the shape of the paddings and [rank, 2]");
  const Indices places = op.places(1);
  const Indices terms = op.place_terms(1);
  Shape whole;
  Indices begins;
  for (size_t axis = 0; const Index& size : x.shape()) {
    const Index& before = places[2 * axis];
    const Index both = terms[2 * axis] + terms[2 * axis + 1];
    if (both.reads_data() || size == 0 || x.type() == DType::kBool || op.inputs().size() > 2) return {};
    const Index& dim = whole.emplace_back(op.dimension(size + both));
    op.require(before.reads_data() || (op.assume_non_negative(before) && op.assume_non_negative(both - before)),
               "a padding is negative");
    begins.push_back(before.reads_data() ? checked_window(op, before, size, dim) : before);
    ++axis;
  }
  return StridedSlice(begins, x.shape()).scattered_into_zeros(op, whole, x);
}

Results pad(OpContext& op) {
  if (op.is_in_loop() && std::ranges::any_of(op.places(1), &Index::reads_data)) {
    if (Tensor moved = pad_at_computed_place(op)) return moved;
  }
  const Tensor& x = op.input(0);
  const std::vector<Padding> paddings = paddings_of(op, 6);
  const Expr border = op.inputs().size() > 2 ? op.input(2, 0)({}) : ir::constant(x.type(), 0);
  return ir::map(padded(op, x.shape(), paddings), [&](Indices i) {
    for (size_t axis = 0; axis < i.size(); ++axis) i[axis] = i[axis] - paddings[axis].before;
    return element_or(x, i, border);
  });
}

// The two mirrors at the ends of an axis. Each turns a position into its image, and back.
class Mirrors {
 public:
  Mirrors(OpContext& op, const Index& size, const Padding& padding)
      : size_(size), skipped_(op.attribute<std::string>("mode") == "REFLECT" ? 1 : 0) {
    op.require(op.assume_non_negative(size - skipped_ - padding.before) &&
                   op.assume_non_negative(size - skipped_ - padding.after),
               "a padding is too wide for the size {}", example(size));
  }

  Index at_front(const Index& position) const { return skipped_ - 1 - position; }
  Index at_back(const Index& position) const { return size_ * 2 - skipped_ - 1 - position; }

 private:
  Index size_;
  int skipped_;  // Whether the element at the edge has no image.
};

Results mirror_pad(OpContext& op) {
  const Tensor& x = op.input(0);
  const std::vector<Padding> paddings = paddings_of(op, 5);
  return ir::map(padded(op, x.shape(), paddings), [&](Indices i) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      const Mirrors mirrors(op, x.dim(axis), paddings[axis]);
      const Index position = i[axis] - paddings[axis].before;
      i[axis] = min(max(position, mirrors.at_front(position)), mirrors.at_back(position));
    }
    return x(i);
  });
}

// Adds each border to the elements that it mirrors. Going axis by axis gives TensorFlow's order of sums.
Results mirror_pad_grad(OpContext& op) {
  Tensor dy = op.input(0);
  const std::vector<Padding> paddings = paddings_of(op, 5);
  for (int axis = 0; axis < dy.rank(); ++axis) {
    const Padding& padding = paddings[axis];
    const Index size = op.dimension(dy.dim(axis) - padding.before - padding.after);
    op.require(op.assume_elements({size}), "the paddings leave nothing of axis {}", axis);
    const Mirrors mirrors(op, size, padding);
    dy = ir::map(with(dy.shape(), axis, size), [&](const Indices& i) {
      const auto plus_image = [&](const Expr& sum, const Index& image, const Index& begin, const Index& width) {
        if (width == 0) return sum;
        const Expr exists = within(image - begin, width);
        return select(exists, sum + load(dy, with(i, axis, padding.before + image), exists), sum);
      };
      const Expr own = dy(with(i, axis, padding.before + i[axis]));
      const Expr with_front = plus_image(own, mirrors.at_front(i[axis]), -padding.before, padding.before);
      return plus_image(with_front, mirrors.at_back(i[axis]), size, padding.after);
    });
  }
  return dy;
}

constexpr OpRule kPadOps[] = {
    {"MirrorPad", kMisc, kAnyType, mirror_pad, Work::kData, {1}},
    {"MirrorPadGrad", kMisc, kNumbers, mirror_pad_grad, Work::kData, {1}},
    {"Pad", kMisc, kAnyType, pad, Work::kData, {1}},
    {"PadV2", kMisc, kAnyType, pad, Work::kData, {1}},
};

}  // namespace

std::span<const OpRule> pad_ops() { return kPadOps; }

}  // namespace xlalite::ops
