// What lowerings share. Literals are ir::constant and Scalar; converting an element is ir::cast.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "ir/print.h"
#include "ops/core/context.h"

namespace xlalite::ops {

using Axes = std::vector<int>;

Axes all_axes(int rank);

template <typename Item>
std::vector<Item> with(std::vector<Item> items, int place, const std::type_identity_t<Item>& item) {
  items[place] = item;
  return items;
}

template <typename Item>
std::vector<Item> inserted(std::vector<Item> items, int place, const std::type_identity_t<Item>& item) {
  items.insert(items.begin() + place, item);
  return items;
}

template <typename Item>
std::vector<Item> erased(std::vector<Item> items, int place) {
  items.erase(items.begin() + place);
  return items;
}

using ir::joined;
using ir::part;
using ir::tail;

inline Expr like(const Expr& x, double value) { return ir::constant(x.type(), value); }
inline Expr floor(const Expr& x) { return ir::apply(Op::kFloor, {x}); }
inline Expr ceil(const Expr& x) { return ir::apply(Op::kCeil, {x}); }
// To the nearest whole number, and from a half away from 0.
inline Expr round_half_away(const Expr& x) {
  const Expr part = x - floor(x);
  return select((part < 0.5) | (equal(part, 0.5) & (x < 0.0)), floor(x), ceil(x));
}
// A size as a number of any type.
inline Expr number(DType type, const Index& size) { return cast(type, index_value(size)); }

// The element at `position`, or `otherwise` where that lies outside the tensor.
Expr element_or(const Tensor& tensor, const Indices& position, const Expr& otherwise);

Tensor filled(const Shape& shape, const Expr& value);
// `shape` must have as many elements.
Tensor reshaped(const Tensor& tensor, const Shape& shape);
// Axis k of the result is axis order[k] of the tensor.
Tensor transposed(const Tensor& tensor, const Axes& order);
Tensor converted(const Tensor& tensor, DType type);
// A tensor that the runtime fills, with a guard that each size fits the type.
Tensor size_tensor(OpContext& op, DType type, const Shape& shape, const Indices& values);

// The limits of TensorFlow's kernels, past which a call falls back.
void require_rank_at_most(OpContext& op, const Shape& shape, int most);
void require_countable(OpContext& op, const Index& size, DType type);
// TensorFlow merges neighbouring axes that broadcast alike, and has kernels for five of those runs.
void require_few_runs(OpContext& op, const Shape& a, const Shape& b);
// Falls back unless each element is a number of less magnitude than `bound`.
void check_below(OpContext& op, std::string_view problem, const Tensor& tensor, double bound);
// The same where other elements are rare values.
void check_ordinary_below(OpContext& op, const Tensor& tensor, double bound);

// A failed check stops no other kernel, so a bad index must still read inside the tensor. Unlike a guard, this needs
// no masked loads along a row.
inline Index clamped(const Index& index, const Index& size) { return min(max(index, 0), size - 1); }
inline Index clamped(const Expr& index, const Index& size) { return clamped(Index::of_value(index), size); }

// Whether the tensor is a scatter of a few rows into zeros, as the gradient of a read is.
bool is_sparse(const Tensor& tensor);
// The sum with such a tensor, in a time that follows from those rows alone. A -0 in the other rows stays -0.
Tensor with_sparse_added(const Tensor& dense, const Tensor& sparse);

// Compares the labels with the position along a new axis. A label out of range gives `off` throughout.
Tensor one_hot(const Tensor& labels, const Index& depth, int axis, const Expr& on, const Expr& off);

// The type that a sum of `type` is kept in.
DType accumulation_type(DType type);

// Folds `element` over `axes` of `shape`, which must ascend. The result lacks those axes.
Tensor reduce_axes(Op fold, const Shape& shape, const Axes& axes, const std::function<Expr(const Indices&)>& element);
// `position` without `axes`.
Indices outside(const Indices& position, const Axes& axes);

Shape broadcast_shape(OpContext& op, const std::vector<Shape>& shapes);
Shape broadcast_shape_of(OpContext& op, std::span<const Tensor> tensors);
// Where a tensor of the shape `from` has the element that belongs at `position` of `shape`.
Indices broadcast_position(OpContext& op, const Shape& from, const Shape& shape, const Indices& position);
Tensor broadcast_to(OpContext& op, const Tensor& tensor, const Shape& shape);
// Broadcasts the tensors against each other, and maps `body` over their elements.
Tensor elementwise(OpContext& op, std::span<const Tensor> tensors,
                   const std::function<Expr(std::span<const Expr>)>& body);

bool has_channels_first(const graph::Node& node);
inline int channel_axis(const OpContext& op, const Tensor& x) {
  return has_channels_first(op.node()) ? 1 : x.rank() - 1;
}

// Lowerings from a function of elements.
template <Expr (*kBody)(const Expr&)>
Results unary(OpContext& op) {
  return elementwise(op, op.inputs(), [](std::span<const Expr> x) { return kBody(x[0]); });
}

template <Expr (*kBody)(const Expr&, const Expr&)>
Results binary(OpContext& op) {
  return elementwise(op, op.inputs(), [](std::span<const Expr> x) { return kBody(x[0], x[1]); });
}

// The lowering of an op that is one operation of the IR.
template <Op kOp>
Results primitive(OpContext& op) {
  return elementwise(op, op.inputs(), [](std::span<const Expr> x) { return ir::apply(kOp, {x.begin(), x.end()}); });
}

}  // namespace xlalite::ops
