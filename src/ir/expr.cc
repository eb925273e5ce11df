#include "ir/expr.h"

#include <algorithm>

#include "base/checkpoint.h"
#include "base/error.h"
#include "ir/range.h"
#include "ir/tensor.h"

namespace xlalite::ir {
namespace {

Expr finish(ExprNode node) {
  checkpoint();
  node.hash = Hash::of(node.op, node.type, node.operands, node.indices, node.constant);
  if (node.source) node.hash.add(node.source);
  node.reads_data = node.op == Op::kLoad;
  for (const Expr& operand : node.operands) {
    node.axes |= operand->axes;
    node.reads_data |= operand->reads_data;
  }
  for (const Index& index : node.indices) {
    node.axes |= index.axes();
    node.reads_data |= index.reads_data();
  }
  return Expr(std::move(node));
}

Expr fold_or_finish(Op op, DType type, std::vector<Expr> operands) {
  if (!std::ranges::all_of(operands, &Expr::is_constant)) {
    return finish({.op = op, .type = type, .operands = std::move(operands)});
  }
  std::vector<Scalar> values;
  values.reserve(operands.size());
  for (const Expr& operand : operands) values.push_back(operand->constant);
  return constant(compute(op, type, values));
}

// Only rules that keep every bit of every value: none for float arithmetic.
std::optional<Expr> simplified(Op op, const std::vector<Expr>& operands) {
  const Expr& a = operands[0];
  const Expr& b = operands.back();
  if (op == Op::kSelect && (a.is_constant() || operands[1] == b)) return a.is_true() ? operands[1] : b;
  if (op == Op::kOnlyWhere && a.is_constant()) return b;
  if (op == Op::kNot && a->op == Op::kNot) return a->operands[0];
  if (op == Op::kNot && a->op == Op::kHolds) return holds(-a->indices[0] - 1);
  if ((op == Op::kAnd || op == Op::kOr) && a.type() == DType::kBool) {
    const bool absorbing = op == Op::kOr;
    if (a.is_constant()) return a.is_true() == absorbing ? a : b;
    if (b.is_constant()) return b.is_true() == absorbing ? b : a;
    if (a == b) return a;
  }
  return std::nullopt;
}

// The element of a tensor whose values are in the graph, if the position is known or makes no difference.
std::optional<Expr> known_element(const Tensor& source, const Indices& position) {
  if (source->kind == TensorKind::kConstant && source->is_splat) return constant(source->literal->at(0));
  if (source->kind != TensorKind::kConstant && source->kind != TensorKind::kSizes) return std::nullopt;
  const Index offset = flat_offset(position, source.shape());
  if (!offset.is_constant() || !is_within(offset, element_count(source.shape()))) return std::nullopt;
  if (source->kind == TensorKind::kConstant) return constant(source->literal->at(offset.constant_term()));
  return cast(source.type(), index_value(source->sizes[offset.constant_term()]));
}

}  // namespace

bool Expr::is_constant() const { return (*this)->op == Op::kConstant; }
bool Expr::is_true() const { return is_constant() && (*this)->constant.as_bool(); }
bool Expr::is_false() const { return is_constant() && !(*this)->constant.as_bool(); }

Expr constant(Scalar value) { return finish({.op = Op::kConstant, .type = value.type(), .constant = value}); }

Expr index_value(const Index& index) {
  if (index.is_constant()) return constant(Scalar::from_int(DType::kI64, index.constant_term()));
  return finish({.op = Op::kIndex, .type = DType::kI64, .indices = {index}});
}

Expr holds(const Index& index) {
  if (is_non_negative(index)) return boolean(true);
  if (index.is_constant() || is_non_negative(-index - 1)) return boolean(false);
  return finish({.op = Op::kHolds, .type = DType::kBool, .indices = {index}});
}

Expr within(const Index& index, const Index& extent) { return holds(index) & holds(extent - 1 - index); }

Expr load(const Tensor& source, const Indices& position, const Expr& guard) {
  ensure(std::ssize(position) == source.rank(), "{} indices for a tensor of rank {}", position.size(), source.rank());
  ensure(guard.type() == DType::kBool, "the guard of a load is a {}", guard.type());
  if (guard.is_false() || is_empty(source.shape())) return constant(source.type(), 0);
  if (const std::optional<Expr> element = known_element(source, position)) return *element;
  // A scalar needs no guard, which would tie it to the guard's axes, and with it each address that it is part of.
  const Expr needed = position.empty() ? boolean(true) : guard;
  return finish({.op = Op::kLoad, .type = source.type(), .operands = {needed}, .indices = position, .source = source});
}

Expr cast(DType type, const Expr& value) {
  ensure(is_real(type), "a cast to the type {}", type);
  if (value.type() == type) return value;
  const bool needs_f32_between = (is_half(type) || is_half(value.type())) && type != DType::kF32;
  if (needs_f32_between && value.type() != DType::kF32) return cast(type, cast(DType::kF32, value));
  return fold_or_finish(Op::kCast, type, {value});
}

Expr bitcast(DType type, const Expr& value) {
  ensure(kNumbers.contains(type) && kNumbers.contains(value.type()) && size_of(type) == size_of(value.type()),
         "a bitcast from {} to {}", value.type(), type);
  if (value.type() == type) return value;
  return fold_or_finish(Op::kBitcast, type, {value});
}

Expr apply(Op op, std::vector<Expr> operands) {
  ensure(op >= Op::kSelect && std::ssize(operands) == info(op).arity, "{} with {} operands", op, operands.size());
  const DType type = operands.back().type();
  ensure(info(op).types.contains(type), "{} does not take {}", op, type);
  if (op == Op::kPut) {
    ensure(operands[0].type() == DType::kI64 && operands[1].type() == type, "put has the wrong types");
    return finish({.op = op, .type = type, .operands = std::move(operands)});
  }
  const bool chooses = op == Op::kSelect || op == Op::kOnlyWhere;
  for (const Expr& operand : operands) {
    const DType wanted = chooses && &operand == operands.data() ? DType::kBool : type;
    ensure(operand.type() == wanted, "{} has a {} operand where it needs {}", op, operand.type(), wanted);
  }
  if (const std::optional<Expr> simpler = simplified(op, operands)) return *simpler;
  if (is_half(type) && !chooses) {
    for (Expr& operand : operands) operand = cast(DType::kF32, operand);
    const Expr wide = apply(op, std::move(operands));
    return is_comparison(op) ? wide : cast(type, wide);
  }
  return fold_or_finish(op, is_comparison(op) ? DType::kBool : type, std::move(operands));
}

Expr with_operands(const Expr& expr, std::vector<Expr> operands) {
  if (operands == expr->operands) return expr;
  if (expr->op == Op::kCast) return cast(expr.type(), operands[0]);
  if (expr->op == Op::kBitcast) return bitcast(expr.type(), operands[0]);
  return apply(expr->op, std::move(operands));
}

}  // namespace xlalite::ir
