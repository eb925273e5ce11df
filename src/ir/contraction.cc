#include "ir/contraction.h"

#include <algorithm>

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
  const Expr& term = tensor->body->op == Op::kOnlyWhere ? tensor->body->operands[1] : tensor->body;
  if (term->op != Op::kMul && term->op != Op::kTerm) return std::nullopt;
  return Contraction{tensor, term->operands[0], term->operands[1],
                     term == tensor->body ? boolean(true) : tensor->body->operands[0]};
}

}  // namespace xlalite::ir
