#include <algorithm>

#include "ir/interpret.h"
#include "ir/rewrite.h"
#include "rewrite/passes.h"
#include "schedule/product.h"

namespace xlalite::rewrite {
namespace {

using namespace ir;

constexpr int64_t kMostUnrolled = 9;  // A 3 x 3 window.

constexpr int64_t kWidestRow = 7;

// Inlining comes later, so a product here is part of the op that sums it.
Expr with_added(const Expr& total, const Expr& term) {
  return term->op == Op::kMul ? apply(Op::kMulAdd, {term->operands[0], term->operands[1], total}) : total + term;
}

// A larger window adds up one row at a time, whose neighbours share most loads. Other sums fuse each product.
Tensor with_fused_terms(const Tensor& original) {
  if (original->fold != Op::kAdd || original->body->op != Op::kMul || !is_float(original.type())) return original;
  const Tensor tensor = with_simple_axes(original);
  const auto is_window = [&](const Expr& read) {
    return std::ranges::any_of(read->indices, [&](const Index& index) {
      return (index.axes() >> tensor.rank()) != 0 && (index.axes() & (axis_bit(tensor.rank()) - 1)) != 0;
    });
  };
  if (tensor->body->op != Op::kMul || schedule::product_of(tensor)) return original;
  const Shape extents = extents_of(reduced_axes(tensor));
  if (extents.size() < 2 || !extents.back().is_constant() || extents.back().constant_term() > kWidestRow ||
      std::ranges::none_of(loads_in(tensor->body), is_window))
    return with_body(tensor, apply(Op::kTerm, tensor->body->operands));
  const Shape rows(extents.begin(), extents.end() - 1);
  return reduce(Op::kAdd, tensor.shape(), rows, [&](const Indices& i, const Indices& row) {
    Expr total = constant(tensor.type(), 0);
    for (int64_t tap = 0; tap < extents.back().constant_term(); ++tap)
      total = with_added(total, body_at(tensor, joined({i, row, {tap}})));
    return total;
  });
}

Tensor unroll(const Tensor& tensor, const Machine& machine) {
  const Shape extents = extents_of(reduced_axes(tensor));
  if (tensor->kind != TensorKind::kReduce) return tensor;
  const Expr identity = constant(identity_of(tensor->fold, tensor.type()).value());
  if (is_empty(extents)) return map(tensor.shape(), [&](const Indices&) { return identity; });
  if (!std::ranges::all_of(extents, &Index::is_constant)) return tensor;
  const Dims dims = evaluate(extents, {});
  if (xlalite::element_count(dims) > kMostUnrolled) return machine.is_gpu ? tensor : with_fused_terms(tensor);

  return map(tensor.shape(), [&](const Indices& axes) {
    // A sum of negative zeros is +0, and a maximum of numbers skips a first NaN too.
    const bool needs_identity = is_float(tensor.type()) && tensor->fold != Op::kMax && tensor->fold != Op::kMin;
    Expr total = needs_identity ? identity : Expr();
    Dims step(dims.size());
    do {
      const Expr element = body_at(tensor, joined({axes, {step.begin(), step.end()}}));
      const bool adds_floats = needs_identity && tensor->fold == Op::kAdd;
      total = adds_floats ? with_added(total, element) : total ? apply(tensor->fold, {total, element}) : element;
    } while (next_position(step, dims));
    return total;
  });
}

}  // namespace

Graph unroll_reductions(const Graph& graph, const Machine& machine) {
  return rewrite_tensors(graph, [&](const Tensor& tensor, const Tensor&) { return unroll(tensor, machine); });
}

}  // namespace xlalite::rewrite
