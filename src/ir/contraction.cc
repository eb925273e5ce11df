#include "ir/contraction.h"

#include <algorithm>

#include "ir/rewrite.h"

namespace xlalite::ir {

Contraction::Role Contraction::role_of(const Index& axis) const {
  const bool is_in_left = depends_on(left, axis);
  if (axis.as_atom()->id >= tensor.rank()) return depends_on(right, axis) ? Role::kDepth : Role::kOther;
  if (depends_on(right, axis)) return is_in_left ? Role::kBatch : Role::kColumn;
  return is_in_left ? Role::kRow : Role::kOther;
}

Indices Contraction::axes(Role role) const {
  Indices found;
  std::ranges::copy_if(tensor->axes, std::back_inserter(found),
                       [&](const Index& axis) { return axis.as_atom()->extent() != 1 && role_of(axis) == role; });
  return found;
}

std::optional<Contraction> contraction_of(const Tensor& tensor) {
  if (tensor->kind != TensorKind::kReduce || tensor->fold != Op::kAdd) return std::nullopt;
  const Expr& body = tensor->body;
  if (body->op == Op::kMul || body->op == Op::kTerm) return Contraction{tensor, body->operands[0], body->operands[1]};
  // Two terms of integers, which share their loads.
  const std::vector<Expr> reads =
      body->op == Op::kAdd && body.type() == DType::kI32 ? loads_in(body) : std::vector<Expr>();
  return reads.size() == 2 ? std::optional(Contraction{tensor, reads[0], reads[1]}) : std::nullopt;
}

}  // namespace xlalite::ir
