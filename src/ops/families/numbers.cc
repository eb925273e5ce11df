#include "ops/families/numbers.h"

#include <cmath>

#include "ops/control/complex.h"

namespace xlalite::ops {

Number operator*(const Number& a, const Number& b) {
  if (!a.im) return {a.re * b.re};
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

// The divisor is scaled so that its larger part is 1, also if that is infinite.
Number operator/(const Number& a, const Number& b) {
  if (!a.im) return {a.re / b.re};
  const Expr larger = max(abs(b.re), abs(b.im));
  const Number unit = b.each(
      [&](const Expr& x) { return select(equal(abs(x), INFINITY), select(x < 0.0, -1.0, like(x, 1)), x / larger); });
  const Number quotient = a * conjugate(unit) / (unit.re * unit.re + unit.im * unit.im) / larger;
  const Expr is_negative = bitcast(signed_type(b.re.type()), b.re) < 0.0;
  return choose(is_zero(b), a * select(is_negative, -INFINITY, like(b.re, INFINITY)), quotient);
}

// A power of two brings the parts to where their squares are safe.
Expr magnitude(const Number& z) {
  if (!z.im) return abs(z.re);
  const double edge = z.re.type() == DType::kF32 ? 0x1p50 : 0x1p500;
  const double shift = z.re.type() == DType::kF32 ? 0x1p80 : 0x1p600;
  const Expr larger = max(abs(z.re), abs(z.im));
  const auto factor = [&](double if_large) {
    return select(larger > edge, if_large, select(larger < 1 / edge, 1 / if_large, like(larger, 1)));
  };
  const auto [re, im] = z * factor(1 / shift);
  return select(equal(abs(z.re), INFINITY) | equal(abs(z.im), INFINITY), INFINITY,
                ir::apply(Op::kSqrt, {re * re + im * im}) * factor(shift));
}

Numbers Numbers::map(const Shape& shape, const std::function<Number(const Indices&)>& body) {
  const Number element = body(ir::axes_of(shape));
  const auto of = [&](const Expr& part) {
    return part ? ir::map(shape, [&](const Indices&) { return part; }) : Tensor();
  };
  return {of(element.re), of(element.im)};
}

Numbers call_on_numbers(ir::Routine routine, const Index& rows, const std::vector<Numbers>& operands,
                        const Indices& sizes) {
  const Numbers& first = operands[0];
  if (ir::is_empty(first.shape())) return first;
  std::vector<Tensor> stored;
  for (const Numbers& operand : operands)
    stored.push_back(interleaved({.tensor = operand.re, .imaginary = operand.im}));
  stored.push_back(ir::sizes(DType::kI64, {std::ssize(sizes) + 1}, joined({{first.im ? 2 : 1}, sizes})));
  const Shape& shape = stored[0].shape();
  const Tensor result =
      reshaped(ir::call(routine, {rows, ir::exact_quotient(element_count(shape), rows).value()}, stored), shape);
  const Value value = value_in(result, first.im ? complex_type(result.type()) : result.type());
  return {value.tensor, value.imaginary};
}

}  // namespace xlalite::ops
