#include "ir/rewrite.h"
#include "rewrite/passes.h"
#include "schedule/cost.h"
#include "schedule/product.h"

namespace xlalite::rewrite {
namespace {

using namespace ir;
using namespace schedule;

// The terms that the left operand has in one piece of memory.
int64_t run_of(const Contraction& product) {
  const Index offset = offset_of(product.left);
  const Indices& axes = product.tensor->axes;
  if (stride_along(offset, axes.back()) != Index(1)) return 1;
  auto first = std::ssize(axes) - 1;
  while (first > product.tensor.rank() && walked_as_one(axes[first - 1], axes[first], {}, {offset})) --first;
  return points_of(std::span(axes).subspan(first));
}

Tensor along_the_depth(const Tensor& tensor, const Machine& machine) {
  using enum Contraction::Role;
  // Each result ends with a fold of its lanes, which takes as long as some dozen terms of the micro-kernel.
  constexpr int64_t kLeastTerms = 128;
  constexpr int64_t kLeastRows = 32;  // These pay for the transpose.
  if (!contraction_of(tensor) || tensor->body->op != Op::kMul || !is_float(tensor.type())) return tensor;
  const std::optional<Contraction> product = contraction_of(with_simple_axes(tensor));
  if (!product || !product->multiplies_loads()) return tensor;
  const int lanes = machine.vector_bytes / size_of(tensor.type());
  const Indices columns = product->axes(kColumn);
  const Indices terms = product->axes(kDepth);
  if (!element_count(extents_of(columns)).is_constant() || 2 * points_of(columns) > lanes ||
      points_of(product->axes(kRow)) < kLeastRows || points_of(terms) < kLeastTerms || run_of(*product) < 2 * lanes ||
      !product->axes(kBatch).empty())
    return tensor;
  const Indices axes = joined({columns, terms});
  const Tensor by_column =
      map(extents_of(axes), [&](const Indices& i) { return Rewriter({.leaf = replacing(axes, i)})(product->right); });
  const Tensor thin = with_body(product->tensor, apply(Op::kTerm, {product->left, by_column(axes)}));
  return is_thin_product(thin) ? thin : tensor;
}

}  // namespace

Graph thin_products(const Graph& graph, const Machine& machine) {
  return rewrite_tensors(graph, [&](const Tensor& tensor, const Tensor&) { return along_the_depth(tensor, machine); });
}

}  // namespace xlalite::rewrite
