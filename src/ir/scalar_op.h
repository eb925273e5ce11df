// The one table of scalar operations, and what each computes.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "base/scalar.h"

namespace xlalite::ir {

// X(enumerator, name, operands, operand types, cost in vector instructions).
// Every operation is total: an integer division by zero gives 0, and shift counts clamp to the width.
// `max` and `min` pass NaN on; `max_number(a, b)` and `min_number(a, b)` give `a` if `b` is NaN.
// `put(key, value, start)` is the body of a scatter, and no operation by itself.
// `only_where(live, x)` is x, and lets a schedule leave out the iterations in which `live` is false.
// `term` is a product that the sum around it may leave unrounded.
// `mul_add` rounds once or twice, as the target prefers. `scale(x, n)` is x * 2^n for a whole n.
#define XLALITE_SCALAR_OPS(X)                        \
  X(kConstant, "constant", 0, kAnyType, 0)           \
  X(kIndex, "index", 0, kAnyType, 1)                 \
  X(kHolds, "holds", 0, kAnyType, 0)                 \
  X(kLoad, "load", 1, kBoolean, 1)                   \
  X(kCast, "cast", 1, kAnyType, 1)                   \
  X(kBitcast, "bitcast", 1, kNumbers, 0)             \
  X(kSelect, "select", 3, kAnyType, 1)               \
  X(kPut, "put", 3, kAnyType, 0)                     \
  X(kOnlyWhere, "only_where", 2, kAnyType, 0)        \
  X(kEqual, "equal", 2, kAnyType, 1)                 \
  X(kNotEqual, "not_equal", 2, kAnyType, 1)          \
  X(kLess, "less", 2, kAnyType, 1)                   \
  X(kLessEqual, "less_equal", 2, kAnyType, 1)        \
  X(kNot, "not", 1, kIntegers | kBoolean, 1)         \
  X(kAnd, "and", 2, kIntegers | kBoolean, 1)         \
  X(kOr, "or", 2, kIntegers | kBoolean, 1)           \
  X(kXor, "xor", 2, kIntegers | kBoolean, 1)         \
  X(kShiftLeft, "shift_left", 2, kIntegers, 1)       \
  X(kShiftRight, "shift_right", 2, kIntegers, 1)     \
  X(kNeg, "neg", 1, kNumbers, 1)                     \
  X(kAbs, "abs", 1, kNumbers, 1)                     \
  X(kAdd, "add", 2, kNumbers, 1)                     \
  X(kSub, "sub", 2, kNumbers, 1)                     \
  X(kMul, "mul", 2, kNumbers, 1)                     \
  X(kTerm, "term", 2, kNumbers, 1)                   \
  X(kDiv, "div", 2, kNumbers, 12)                    \
  X(kRem, "rem", 2, kNumbers, 100)                   \
  X(kMax, "max", 2, kNumbers, 2)                     \
  X(kMin, "min", 2, kNumbers, 2)                     \
  X(kMaxNumber, "max_number", 2, kNumbers, 1)        \
  X(kMinNumber, "min_number", 2, kNumbers, 1)        \
  X(kMulAdd, "mul_add", 3, kFloats, 1)               \
  X(kScale, "scale", 2, kFloats, 1)                  \
  X(kFloor, "floor", 1, kFloats, 2)                  \
  X(kCeil, "ceil", 1, kFloats, 2)                    \
  X(kRint, "rint", 1, kFloats, 2)                    \
  X(kSqrt, "sqrt", 1, kFloats, 16)                   \
  X(kRsqrtEstimate, "rsqrt_estimate", 1, kFloats, 3) \
  X(kRsqrt, "rsqrt", 1, kFloats, 12)                 \
  X(kExp, "exp", 1, kFloats, 16)                     \
  X(kExpm1, "expm1", 1, kFloats, 22)                 \
  X(kLog, "log", 1, kFloats, 24)                     \
  X(kLog1p, "log1p", 1, kFloats, 36)                 \
  X(kTanh, "tanh", 1, kFloats, 26)                   \
  X(kSigmoid, "sigmoid", 1, kFloats, 26)             \
  X(kErf, "erf", 1, kFloats, 32)                     \
  X(kErfc, "erfc", 1, kFloats, 44)                   \
  X(kSin, "sin", 1, kFloats, 36)                     \
  X(kCos, "cos", 1, kFloats, 36)                     \
  X(kPow, "pow", 2, kFloats, 100)                    \
  X(kTan, "tan", 1, kFloats, 44)                     \
  X(kAsin, "asin", 1, kFloats, 40)                   \
  X(kAcos, "acos", 1, kFloats, 44)                   \
  X(kAtan, "atan", 1, kFloats, 32)                   \
  X(kAtan2, "atan2", 2, kFloats, 44)                 \
  X(kSinh, "sinh", 1, kFloats, 40)                   \
  X(kCosh, "cosh", 1, kFloats, 34)                   \
  X(kAsinh, "asinh", 1, kFloats, 70)                 \
  X(kAcosh, "acosh", 1, kFloats, 66)                 \
  X(kAtanh, "atanh", 1, kFloats, 54)                 \
  X(kErfinv, "erfinv", 1, kFloats, 80)               \
  X(kNdtri, "ndtri", 1, kFloats, 84)                 \
  X(kLgamma, "lgamma", 1, kFloats, 400)              \
  X(kDigamma, "digamma", 1, kFloats, 400)

enum class Op : uint8_t {
#define XLALITE_ENUMERATOR(op, name, arity, types, cost) op,
  XLALITE_SCALAR_OPS(XLALITE_ENUMERATOR)
#undef XLALITE_ENUMERATOR
};

struct OpInfo {
  std::string_view name;
  int arity;
  TypeSet types;
  int cost;
};

const OpInfo& info(Op op);
std::optional<Op> op_named(std::string_view name);
inline std::string to_text(Op op) { return std::string(info(op).name); }

constexpr bool is_comparison(Op op) { return op >= Op::kEqual && op <= Op::kLessEqual; }

// The reference result of an operation on values. Math functions come from the C library, in double precision.
Scalar compute(Op op, DType result, std::span<const Scalar> operands);
double compute_float(Op op, double a, double b, double c);

// The value that a reduction with `op` starts from; nothing if `op` cannot reduce.
std::optional<Scalar> identity_of(Op op, DType type);

}  // namespace xlalite::ir
