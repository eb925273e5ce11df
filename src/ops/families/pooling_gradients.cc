// Gradients of pooling. Each cell of the input gathers from the few windows that cover it, so no two stores collide.
#include "ops/families/window.h"

namespace xlalite::ops {
namespace {

// What the window at `position` gives to `cell`. Its loads from the windows must have the guard `covers`.
using Share = std::function<Expr(const Indices& cell, const Indices& position, const Expr& covers)>;

Tensor sum_of_shares(const Window& window, const Share& share) {
  Shape counts;
  for (size_t axis = 0; axis < window.input.size(); ++axis) {
    const Index most = ir::ceil_div(window.sizes[axis], window.strides[axis]);
    counts.push_back(window.output[axis].is_constant() ? min(most, window.output[axis]) : most);
  }
  Shape extents = counts;
  std::erase(extents, Index(1));
  return ir::reduce(Op::kAdd, window.input, extents, [&](const Indices& cell, const Indices& steps) {
    Indices position;
    Expr covers = ir::boolean(true);
    auto next = steps.begin();
    for (size_t axis = 0; axis < cell.size(); ++axis) {
      const Index padded = cell[axis] + window.before[axis];
      const Index last = floor_div(padded, window.strides[axis]);
      const Index first = counts[axis] == window.output[axis] ? 0 : last - counts[axis] + 1;
      position.push_back(first + (counts[axis] == 1 ? 0 : *next++));
      covers = covers & within(position[axis], window.output[axis]) &
               within(padded - position[axis] * window.strides[axis], window.sizes[axis]);
    }
    const Expr value = share(cell, position, covers);
    const Expr term = select(covers, cast(accumulation_type(value.type()), value), 0.0);
    return extents.empty() ? 0.0 + term : term;  // A sum of one -0 is +0 too.
  });
}

Results avg_pool_gradient(OpContext& op) {
  const Window window = pooling_window(op, op.shape(0));
  op.require_equal(window.output, op.input(1).shape(), "the shapes of the output and of its gradient");
  for (size_t axis = 0; axis < window.input.size(); ++axis) {
    // TensorFlow then spreads the gradient over cells that the window lacks, unless it uses oneDNN.
    const Index overhang = window.sizes[axis] - window.input[axis];
    op.require(op.assume_non_negative(-min(overhang, window.before[axis] - overhang)),
               "a window is larger than the input, yet does not cover it");
  }
  const Tensor gradient = converted(op.input(1), accumulation_type(op.output_type()));
  const Tensor shares = ir::map(window.output, [&](const Indices& i) {
    return gradient(i) * (1.0 / number(gradient.type(), window.cells_inside(i)));
  });
  const auto share = [&](const Indices&, const Indices& at, const Expr& covers) { return load(shares, at, covers); };
  return converted(sum_of_shares(window, share), op.output_type());
}

void require_output_shapes(OpContext& op, const Window& window) {
  op.require_equal(window.output, op.input(1).shape(), "the computed and the given shape of the output");
  op.require_equal(window.output, op.input(2).shape(), "the shapes of the output and of its gradient");
}

// Numbers the cells of the window at `position` row by row.
Expr place_in_window(const Window& window, const Indices& position, Indices cell) {
  const Indices corner = window.cell(position, Indices(window.extents.size()));
  for (size_t axis = 0; axis < cell.size(); ++axis) cell[axis] = cell[axis] - corner[axis];
  return number(DType::kI32, flat_offset(cell, Shape(window.sizes.begin(), window.sizes.end())));
}

// The place of the first maximum in each window. A NaN wins only if it comes first, and never on a GPU.
Tensor winners_of(const OpContext& op, const Tensor& x, const Window& window) {
  const Expr least = ir::constant(ir::identity_of(Op::kMaxNumber, x.type()).value());
  const Expr none = ir::constant(Scalar::highest(DType::kI32));
  const Tensor peak = window.folded(Op::kMaxNumber, x, least);
  const Tensor first = ir::reduce(Op::kMin, window.output, window.extents, [&](const Indices& i, const Indices& r) {
    const Indices cell = window.cell(i, r);
    Expr inside = ir::boolean(true);
    for (int axis = 0; axis < x.rank(); ++axis) inside = inside & within(cell[axis], x.dim(axis));
    return select(inside & equal(load(x, cell, inside), peak(i)), place_in_window(window, i, cell), none);
  });
  if (!is_float(x.type()) || op.is_for_gpu()) return first;
  return ir::map(window.output, [&](const Indices& i) {
    Indices corner = window.cell(i, Indices(window.extents.size()));
    for (Index& index : corner) index = max(index, 0);
    return select(is_nan(x(corner)), place_in_window(window, i, corner), first(i));
  });
}

template <Window (*kWindowOf)(OpContext&, const Shape&)>
Results max_pool_gradient(OpContext& op) {
  const DType type = op.output_type();
  const Window window = kWindowOf(op, op.input(0).shape());
  require_output_shapes(op, window);
  if (element_count(window.sizes) >= INT32_MAX) throw Unsupported("a window has too many cells");
  const Tensor winners = winners_of(op, converted(op.input(0), is_half(type) ? DType::kF32 : type), window);
  const auto share = [&](const Indices& cell, const Indices& at, const Expr& covers) {
    const Expr has_won = equal(load(winners, at, covers), place_in_window(window, at, cell));
    return select(has_won, load(op.input(2), at, covers), 0.0);
  };
  return converted(sum_of_shares(window, share), type);
}

// In three dimensions TensorFlow gives the whole gradient to every cell that is close to the maximum.
Results max_pool_3d_gradient(OpContext& op) {
  const Tensor& x = op.input(0);
  if (x.type() != op.output_type()) throw Unsupported("the input and the gradient have different types");
  const Window window = pooling_window(op, x.shape());
  require_output_shapes(op, window);
  const auto share = [&](const Indices& cell, const Indices& at, const Expr& covers) {
    constexpr double kClose = 1e-5;
    return select(abs(x(cell) - load(op.input(1), at, covers)) < kClose, load(op.input(2), at, covers), 0.0);
  };
  return converted(sum_of_shares(window, share), x.type());
}

constexpr auto kRefusal = refuse_other_windows;

constexpr OpRule kPoolingGradientOps[] = {
    {"AvgPool3DGrad", kWindow, kFloats, avg_pool_gradient, Work::kData, {0}, {}, kRefusal},
    {"AvgPoolGrad", kWindow, kFloats, avg_pool_gradient, Work::kData, {0}, {}, kRefusal},
    {"MaxPool3DGrad", kWindow, kFloats, max_pool_3d_gradient, Work::kData, {}, {}, kRefusal},
    {"MaxPoolGrad", kWindow, kNumbers, max_pool_gradient<pooling_window>, Work::kData, {}, {}, kRefusal},
    {"MaxPoolGradV2", kWindow, kNumbers, max_pool_gradient<pooling_window_v2>, Work::kData, {}, {3, 4}, kRefusal},
};

}  // namespace

std::span<const OpRule> pooling_gradient_ops() { return kPoolingGradientOps; }

}  // namespace xlalite::ops
