// The terms that math functions are written in.
#pragma once

#include <cmath>
#include <ranges>
#include <span>

#include "ir/expr.h"

namespace xlalite::cpu::terms {

using ir::Expr;
using ir::Op;
using Coefficients = std::span<const double>;

inline constexpr double kInfinity = INFINITY;
inline constexpr double kNan = NAN;

inline bool is_single(const Expr& x) { return x.type() == DType::kF32; }
inline Expr like(const Expr& x, double value) { return ir::constant(x.type(), value); }
inline Expr bits(const Expr& x) { return bitcast(signed_type(x.type()), x); }
inline Expr sign_bit(const Expr& x) { return bits(x) & bits(like(x, -0.0)); }
inline Expr flip_sign(const Expr& x, const Expr& sign) { return bitcast(x.type(), bits(x) ^ sign); }
inline Expr mul_add(const Expr& a, const Expr& b, const Expr& c) { return apply(Op::kMulAdd, {a, b, c}); }
inline Expr mul_add(const Expr& a, double b, const Expr& c) { return mul_add(a, like(a, b), c); }
// Both pass a NaN in x on.
inline Expr at_least(const Expr& x, double bound) { return apply(Op::kMaxNumber, {x, like(x, bound)}); }
inline Expr at_most(const Expr& x, double bound) { return apply(Op::kMinNumber, {x, like(x, bound)}); }

inline Expr polynomial(const Expr& x, Coefficients coefficients) {
  Expr sum = like(x, coefficients.back());
  for (const double c : coefficients | std::views::reverse | std::views::drop(1)) sum = mul_add(sum, x, like(x, c));
  return sum;
}

inline Expr square_root(const Expr& x) { return apply(Op::kSqrt, {x}); }

// x + x^3 P(x^2)
inline Expr odd_series(const Expr& x, Coefficients coefficients) {
  return mul_add(x * x * x, polynomial(x * x, coefficients), x);
}

}  // namespace xlalite::cpu::terms
