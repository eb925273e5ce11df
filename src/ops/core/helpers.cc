#include "ops/core/helpers.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/rewrite.h"

namespace xlalite::ops {

Axes all_axes(int rank) {
  Axes axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Expr element_or(const Tensor& tensor, const Indices& position, const Expr& otherwise) {
  if (ir::is_empty(tensor.shape())) return otherwise;
  Expr inside = ir::boolean(true);
  for (int axis = 0; axis < tensor.rank(); ++axis) inside = inside & within(position[axis], tensor.dim(axis));
  return select(inside, load(tensor, position, inside), otherwise);
}

Tensor filled(const Shape& shape, const Expr& value) {
  return ir::map(shape, [&](const Indices&) { return value; });
}

Tensor reshaped(const Tensor& tensor, const Shape& shape) {
  if (shape == tensor.shape()) return tensor;
  if (ir::is_empty(shape)) return filled(shape, ir::constant(tensor.type(), 0));
  return ir::map(shape, [&](const Indices& i) { return tensor(reshape_position(i, shape, tensor.shape())); });
}

Tensor transposed(const Tensor& tensor, const Axes& order) {
  if (std::ranges::is_sorted(order)) return tensor;
  Shape shape;
  for (const int axis : order) shape.push_back(tensor.dim(axis));
  return ir::map(shape, [&](const Indices& i) {
    Indices position(i.size());
    for (size_t k = 0; k < i.size(); ++k) position[order[k]] = i[k];
    return tensor(position);
  });
}

Tensor converted(const Tensor& tensor, DType type) {
  if (tensor.type() == type) return tensor;
  return ir::map(tensor.shape(), [&](const Indices& i) { return cast(type, tensor(i)); });
}

bool is_sparse(const Tensor& tensor) {
  const Tensor rows = ir::viewed_by(tensor);
  if (rows->kind != ir::TensorKind::kScatter) return false;
  const Tensor base = ir::scatter_base(rows);
  const Expr start =
      base && ir::viewed_by(base)->kind == ir::TensorKind::kMap ? ir::viewed_by(base)->body : scatter_start(rows);
  const bool has_one_row = ir::extents_of(rows->axes)[2] == 1;
  return start == like(start, 0) && (rows->fold == Op::kAdd || (rows->fold == Op::kPut && has_one_row));
}

Tensor with_sparse_added(const Tensor& dense, const Tensor& sparse) {
  const Tensor rows = ir::viewed_by(sparse);
  const Tensor before = reshaped(dense, rows.shape());
  const auto add = [&](const Indices& i) {
    return ir::apply(Op::kPut, {scatter_key(rows), scatter_value(rows), before({i[0], i[1]})});
  };
  return reshaped(ir::scatter(Op::kAdd, ir::extents_of(rows->axes), add), dense.shape());
}

Tensor size_tensor(OpContext& op, DType type, const Shape& shape, const Indices& values) {
  // TensorFlow's Shape refuses the highest number too.
  for (const Index& value : values) require_countable(op, size_of(type) == 8 ? value : value + 1, type);
  return values.empty() ? filled(shape, ir::constant(type, 0)) : ir::sizes(type, shape, values);
}

void require_rank_at_most(OpContext& op, const Shape& shape, int most) {
  op.require(std::ssize(shape) <= most, "the shape {} has more than {} axes", shape, most);
}

void require_countable(OpContext& op, const Index& size, DType type) {
  op.require(size_of(type) == 8 || op.assume_non_negative(Scalar::highest(type).as_int() - size),
             "the size {} is too large for {}", example(size), type);
}

void require_few_runs(OpContext& op, const Shape& a, const Shape& b) {
  constexpr size_t kMostRuns = 5;
  const size_t rank = std::max(a.size(), b.size());
  if (rank <= kMostRuns || ir::is_empty(a) || ir::is_empty(b)) return;
  // With no fallback, a call that TensorFlow lacks a kernel for may as well get its result.
  const auto specializes = [&](const Index& size) { return op.assumptions().specializes(size); };
  if (op.is_standalone() && !std::ranges::all_of(joined({a, b}), specializes)) return;
  size_t runs = 0;
  std::pair last(true, true);
  for (size_t back = rank; back > 0; --back) {
    const auto is_one = [&](const Shape& shape) {
      return back > shape.size() || op.are_equal(shape[shape.size() - back], 1);
    };
    const std::pair ones{is_one(a), is_one(b)};
    if ((!ones.first || !ones.second) && std::exchange(last, ones) != ones) ++runs;
  }
  op.require(runs <= kMostRuns, "the shapes {} and {} broadcast in more than {} runs of axes", a, b, kMostRuns);
}

void check_below(OpContext& op, std::string_view problem, const Tensor& tensor, double bound) {
  op.check(problem, tensor.shape(), [&](const Indices& i) { return abs(tensor(i)) < bound; });
}

void check_ordinary_below(OpContext& op, const Tensor& tensor, double bound) {
  op.check_ordinary(tensor.shape(), [&](const Indices& i) { return abs(tensor(i)) < bound; });
}

Tensor one_hot(const Tensor& labels, const Index& depth, int axis, const Expr& on, const Expr& off) {
  const DType type = size_of(labels.type()) < 4 ? DType::kI32 : labels.type();
  return ir::map(inserted(labels.shape(), axis, depth), [&](const Indices& i) {
    return select(equal(cast(type, labels(erased(i, axis))), number(type, i[axis])), on, off);
  });
}

DType accumulation_type(DType type) {
  if (size_of(type) >= 4 || type == DType::kBool) return type;
  if (is_float(type)) return DType::kF32;
  return is_signed(type) ? DType::kI32 : DType::kU32;
}

Indices outside(const Indices& position, const Axes& axes) {
  Indices rest;
  for (int axis = 0; axis < std::ssize(position); ++axis) {
    if (!std::ranges::binary_search(axes, axis)) rest.push_back(position[axis]);
  }
  return rest;
}

Tensor reduce_axes(Op fold, const Shape& shape, const Axes& axes, const std::function<Expr(const Indices&)>& element) {
  Shape extents;
  for (const int axis : axes) {
    if (shape[axis] != 1) extents.push_back(shape[axis]);
  }
  return ir::reduce(fold, outside(shape, axes), extents, [&](Indices position, const Indices& reduced) {
    auto next = reduced.begin();
    for (const int axis : axes) position.insert(position.begin() + axis, shape[axis] == 1 ? Index(0) : *next++);
    return element(position);
  });
}

Shape broadcast_shape(OpContext& op, const std::vector<Shape>& shapes) {
  Shape shape(std::ranges::max(shapes, {}, &Shape::size).size(), 1);
  for (const Shape& one : shapes) {
    for (size_t axis = 0; axis < one.size(); ++axis) {
      Index& dim = shape[shape.size() - one.size() + axis];
      dim = op.assumptions().broadcast_size(dim, one[axis]);
    }
  }
  return shape;
}

Shape broadcast_shape_of(OpContext& op, std::span<const Tensor> tensors) {
  std::vector<Shape> shapes;
  for (const Tensor& tensor : tensors) shapes.push_back(tensor.shape());
  return broadcast_shape(op, shapes);
}

Indices broadcast_position(OpContext& op, const Shape& from, const Shape& shape, const Indices& position) {
  const auto skipped = std::ssize(shape) - std::ssize(from);
  Indices own;
  for (int axis = 0; axis < std::ssize(from); ++axis) {
    const std::optional<Index> stride =
        skipped < 0 ? std::nullopt : op.assumptions().broadcast_stride(from[axis], shape[skipped + axis]);
    if (!stride) throw InvalidInput("the shape {} does not broadcast to {}", from, shape);
    // Equal shapes read each other at equal indices, even where a size is 1.
    own.push_back(from[axis] == shape[skipped + axis] ? position[skipped + axis] : *stride * position[skipped + axis]);
  }
  return own;
}

Tensor broadcast_to(OpContext& op, const Tensor& tensor, const Shape& shape) {
  if (tensor.shape() == shape) return tensor;
  return ir::map(shape, [&](const Indices& i) { return tensor(broadcast_position(op, tensor.shape(), shape, i)); });
}

Tensor elementwise(OpContext& op, std::span<const Tensor> tensors,
                   const std::function<Expr(std::span<const Expr>)>& body) {
  const Shape shape = broadcast_shape_of(op, tensors);
  if (tensors.size() == 2) require_few_runs(op, tensors[0].shape(), tensors[1].shape());
  return ir::map(shape, [&](const Indices& i) {
    std::vector<Expr> elements;
    for (const Tensor& tensor : tensors) elements.push_back(tensor(broadcast_position(op, tensor.shape(), shape, i)));
    return body(elements);
  });
}

bool has_channels_first(const graph::Node& node) {
  return node.attribute<std::string>("data_format", "NHWC").starts_with("NC");
}

}  // namespace xlalite::ops
