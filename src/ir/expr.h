// The expression language that all tensor nodes and all loops share. Builders check types and fold constants.
#pragma once

#include <memory>
#include <vector>

#include "ir/index.h"
#include "ir/scalar_op.h"

namespace xlalite::ir {

struct ExprNode;
struct TensorNode;

// An immutable node behind a shared pointer, identified by the hash of its content.
template <typename Node>
class Handle {
 public:
  Handle() = default;
  explicit Handle(Node node) : node_(std::make_shared<const Node>(std::move(node))) {}

  explicit operator bool() const { return node_ != nullptr; }
  const Node* operator->() const { return node_.get(); }
  const Node& operator*() const { return *node_; }
  const Hash& hash() const { return node_->hash; }
  DType type() const { return node_->type; }
  bool operator==(const Handle& other) const { return hash() == other.hash(); }

 private:
  std::shared_ptr<const Node> node_;
};

class Expr : public Handle<ExprNode> {
 public:
  using Handle::Handle;
  bool is_constant() const;
  bool is_true() const;
  bool is_false() const;
};

class Tensor : public Handle<TensorNode> {
 public:
  using Handle::Handle;
  const Shape& shape() const;
  int rank() const { return static_cast<int>(shape().size()); }
  const Index& dim(int axis) const { return shape()[axis]; }
  // The element at `position`, which must be in range.
  Expr operator()(const Indices& position) const;
};

struct ExprNode {
  Op op;
  DType type;
  std::vector<Expr> operands = {};  // A load's one operand is its guard.
  Indices indices = {};             // Of index, holds and load.
  Scalar constant = {};
  Tensor source = {};  // Of a load.
  Hash hash = {};
  AxisSet axes = 0;
  bool reads_data = false;
};

Expr constant(Scalar value);
inline Expr constant(DType type, double value) { return constant(Scalar::from_double(type, value)); }
inline Expr boolean(bool value) { return constant(Scalar::from_bool(value)); }

// The value of an index, as an i64.
Expr index_value(const Index& index);
// index >= 0.
Expr holds(const Index& index);
// 0 <= index < extent.
Expr within(const Index& index, const Index& extent);

// Reads no memory where `guard` is false. The value there is arbitrary, and the caller must select it away.
Expr load(const Tensor& source, const Indices& position, const Expr& guard);

Expr cast(DType type, const Expr& value);
Expr bitcast(DType type, const Expr& value);
// Half types compute in f32 and round after each operation.
Expr apply(Op op, std::vector<Expr> operands);
// The operation of `expr`, which is neither a constant, an index nor a load, on other operands.
Expr with_operands(const Expr& expr, std::vector<Expr> operands);

inline Expr select(const Expr& condition, const Expr& a, const Expr& b) {
  return apply(Op::kSelect, {condition, a, b});
}

inline Expr only_where(const Expr& is_live, const Expr& value) { return apply(Op::kOnlyWhere, {is_live, value}); }

// A number beside an expression takes that expression's type.
#define XLALITE_BINARY(function, result)                                                       \
  inline Expr function(const Expr& a, const Expr& b) { return result; }                        \
  inline Expr function(const Expr& a, double b) { return function(a, constant(a.type(), b)); } \
  inline Expr function(double a, const Expr& b) { return function(constant(b.type(), a), b); }
XLALITE_BINARY(operator+, apply(Op::kAdd, {a, b}))
XLALITE_BINARY(operator-, apply(Op::kSub, {a, b}))
XLALITE_BINARY(operator*, apply(Op::kMul, {a, b}))
XLALITE_BINARY(operator/, apply(Op::kDiv, {a, b}))
XLALITE_BINARY(operator&, apply(Op::kAnd, {a, b}))
XLALITE_BINARY(operator|, apply(Op::kOr, {a, b}))
XLALITE_BINARY(operator^, apply(Op::kXor, {a, b}))
XLALITE_BINARY(operator<<, apply(Op::kShiftLeft, {a, b}))
XLALITE_BINARY(operator>>, apply(Op::kShiftRight, {a, b}))
XLALITE_BINARY(operator<, apply(Op::kLess, {a, b}))
XLALITE_BINARY(operator<=, apply(Op::kLessEqual, {a, b}))
XLALITE_BINARY(operator>, apply(Op::kLess, {b, a}))
XLALITE_BINARY(operator>=, apply(Op::kLessEqual, {b, a}))
XLALITE_BINARY(equal, apply(Op::kEqual, {a, b}))
XLALITE_BINARY(not_equal, apply(Op::kNotEqual, {a, b}))
XLALITE_BINARY(max, apply(Op::kMax, {a, b}))
XLALITE_BINARY(min, apply(Op::kMin, {a, b}))
#undef XLALITE_BINARY

inline Expr operator-(const Expr& a) { return apply(Op::kNeg, {a}); }
inline Expr operator~(const Expr& a) { return apply(Op::kNot, {a}); }
inline Expr abs(const Expr& a) { return apply(Op::kAbs, {a}); }
inline Expr exp(const Expr& a) { return apply(Op::kExp, {a}); }
inline Expr log(const Expr& a) { return apply(Op::kLog, {a}); }
inline Expr is_nan(const Expr& a) { return not_equal(a, a); }
inline Expr select(const Expr& condition, const Expr& a, double b) {
  return select(condition, a, constant(a.type(), b));
}
inline Expr select(const Expr& condition, double a, const Expr& b) {
  return select(condition, constant(b.type(), a), b);
}

}  // namespace xlalite::ir
