#include <algorithm>

#include "ir/interpret.h"
#include "ir/rewrite.h"
#include "rewrite/passes.h"

namespace xlalite::rewrite {
namespace {

using namespace ir;

constexpr int64_t kMostUnrolled = 9;  // A 3 x 3 window.

Tensor unroll(const Tensor& tensor) {
  const Shape extents = extents_of(reduced_axes(tensor));
  if (tensor->kind != TensorKind::kReduce) return tensor;
  const Expr identity = constant(identity_of(tensor->fold, tensor.type()).value());
  if (is_empty(extents)) return map(tensor.shape(), [&](const Indices&) { return identity; });
  if (!std::ranges::all_of(extents, &Index::is_constant)) return tensor;
  const Dims dims = evaluate(extents, {});
  if (xlalite::element_count(dims) > kMostUnrolled) return tensor;

  return map(tensor.shape(), [&](const Indices& axes) {
    // A sum of negative zeros is +0, and a maximum of numbers skips a first NaN too.
    const bool needs_identity = is_float(tensor.type()) && tensor->fold != Op::kMax && tensor->fold != Op::kMin;
    Expr total = needs_identity ? identity : Expr();
    Dims step(dims.size());
    do {
      const Expr element = body_at(tensor, joined({axes, {step.begin(), step.end()}}));
      // Inlining comes later, so this product is part of the op that sums it.
      if (needs_identity && tensor->fold == Op::kAdd && element->op == Op::kMul) {
        total = apply(Op::kMulAdd, {element->operands[0], element->operands[1], total});
        continue;
      }
      total = total ? apply(tensor->fold, {total, element}) : element;
    } while (next_position(step, dims));
    return total;
  });
}

}  // namespace

Graph unroll_reductions(const Graph& graph, const Machine& /*machine*/) {
  return rewrite_tensors(graph, [](const Tensor& tensor, const Tensor&) { return unroll(tensor); });
}

}  // namespace xlalite::rewrite
