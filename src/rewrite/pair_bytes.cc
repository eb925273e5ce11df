#include <algorithm>

#include "ir/rewrite.h"
#include "rewrite/passes.h"
#include "schedule/product.h"

namespace xlalite::rewrite {
namespace {

using namespace ir;
using namespace schedule;

// The operand with two neighbours along `depth` in each element of the type `pair`.
// Null unless its elements are widened from one of `narrow`.
Tensor paired(const Expr& read, const Index& depth, TypeSet narrow, DType pair) {
  const Tensor& source = read->source;
  const auto walks = [&](const Index& index) { return (index.axes() & depth.axes()) != 0; };
  const auto axis = static_cast<int>(std::ranges::find(read->indices, depth) - read->indices.begin());
  if (source->kind != TensorKind::kMap || source->body->op != Op::kCast ||
      !narrow.contains(source->body->operands[0].type()) || !read->operands[0].is_true() || axis == source.rank() ||
      std::ranges::count_if(read->indices, walks) != 1 || source.dim(axis) != depth.as_atom()->extent())
    return {};
  Shape shape = source.shape();
  shape[axis] = ceil_div(shape[axis], 2);
  return map(shape, [&](const Indices& i) {
    const auto element = [&](int which) {
      Indices at = i;
      at[axis] = 2 * i[axis] + which;
      const Expr inside = which == 0 ? boolean(true) : holds(source.dim(axis) - 1 - at[axis]);
      return select(inside, body_at(source, at, inside), 0.0);
    };
    const int half = bits_of(pair) / 2;
    return cast(pair, (element(0) & ((1 << half) - 1)) | (element(1) << half));
  });
}

Tensor with_pairs(const Tensor& tensor) {
  if (tensor.type() != kBytePairs.type || tensor->body->op != Op::kMul) return tensor;
  const std::optional<Product> product = product_of(with_simple_axes(tensor));
  if (!product || product->left != product->left_factor) return tensor;
  const Indices& axes = product->tensor->axes;
  const Tensor left = paired(product->left, axes.back(), {DType::kI8, DType::kU8, DType::kI16}, kBytePairs.type);
  const Tensor right = paired(product->right, axes.back(), {DType::kI8}, kBytePairs.right);
  if (!left || !right) return tensor;
  Shape extents = extents_of(product->terms());
  extents.back() = ceil_div(extents.back(), 2);
  const Tensor result = reduce(Op::kAdd, product->tensor.shape(), extents, [&](const Indices& i, const Indices& k) {
    Rewriter moved({.leaf = replacing(axes, joined({i, k}))});
    return term_of(kBytePairs, left(moved(product->left->indices)), right(moved(product->right->indices)));
  });
  return product_of(result) ? result : tensor;
}

}  // namespace

Graph pair_bytes(const Graph& graph, const Machine& /*machine*/) {
  return rewrite_tensors(graph, [](const Tensor& tensor, const Tensor&) { return with_pairs(tensor); });
}

}  // namespace xlalite::rewrite
