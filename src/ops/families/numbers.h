// Arithmetic that a lowering writes once for real and complex numbers. A real one has no imaginary part.
#pragma once

#include "ops/core/helpers.h"

namespace xlalite::ops {

// Both operands of an operation are real, or both are complex.
struct Number {
  // The same function of each part.
  Number each(const std::function<Expr(const Expr&)>& function) const { return {function(re), im ? function(im) : im}; }

  Expr re;
  Expr im = {};
};

inline Number operator+(const Number& a, const Number& b) { return {a.re + b.re, a.im ? a.im + b.im : a.im}; }
inline Number operator-(const Number& a, const Number& b) { return {a.re - b.re, a.im ? a.im - b.im : a.im}; }
inline Number operator*(const Number& a, const Expr& b) { return {a.re * b, a.im ? a.im * b : a.im}; }
inline Number operator/(const Number& a, const Expr& b) { return {a.re / b, a.im ? a.im / b : a.im}; }
Number operator*(const Number& a, const Number& b);
Number operator/(const Number& a, const Number& b);
inline Number conjugate(const Number& z) { return {z.re, z.im ? -z.im : z.im}; }
inline Number choose(const Expr& condition, const Number& a, const Number& b) {
  return {select(condition, a.re, b.re), a.im ? select(condition, a.im, b.im) : a.im};
}
// The real value, as a number of z's kind.
inline Number of_kind(const Number& z, const Expr& value) { return {value, z.im ? like(value, 0) : z.im}; }
inline Number of_kind(const Number& z, double value) { return of_kind(z, like(z.re, value)); }
inline Expr is_zero(const Number& z) { return z.im ? equal(z.re, 0.0) & equal(z.im, 0.0) : equal(z.re, 0.0); }
// No square overflows or vanishes on the way.
Expr magnitude(const Number& z);

// A tensor of them.
struct Numbers {
  static Numbers input(const OpContext& op, int place) { return {op.input(place), op.imaginary(place)}; }
  static Numbers map(const Shape& shape, const std::function<Number(const Indices&)>& body);

  Numbers each(const std::function<Tensor(const Tensor&)>& function) const {
    return {function(re), im ? function(im) : im};
  }
  Number operator()(const Indices& position) const { return {re(position), im ? im(position) : Expr()}; }
  // As `ir::load` does.
  Number where(const Expr& guard, const Indices& position) const {
    return {load(re, position, guard), im ? load(im, position, guard) : Expr()};
  }
  const Shape& shape() const { return re.shape(); }
  const Index& dim(int axis) const { return re.dim(axis < 0 ? axis + rank() : axis); }
  int rank() const { return re.rank(); }
  Results results() const { return im ? Results{re, im} : Results(re); }

  Tensor re;
  Tensor im = {};
};

// Runs a routine that takes numbers (ir/routine.h), once for each of `rows`. `sizes` lacks the number of parts.
Numbers call_on_numbers(ir::Routine routine, const Index& rows, const std::vector<Numbers>& operands,
                        const Indices& sizes);

}  // namespace xlalite::ops
