#include "cpu/circular.h"

#include <numbers>

#include "cpu/math_terms.h"

namespace xlalite::cpu {
namespace {

using namespace terms;

// The odd series of sin up to pi / 2, of tan up to pi / 4, of atan up to 1, and of asin up to 1/2.
constexpr double kSin[] = {-0x1.55554cp-3, 0x1.110edap-7, -0x1.9f70fp-13, 0x1.5dc904p-19};
constexpr double kTan[] = {0x1.5554d4p-2, 0x1.112feep-3, 0x1.b5421cp-5, 0x1.92541p-6, 0x1.7e3342p-9, 0x1.37884ap-7};
constexpr double kAtan[] = {-0x1.5554dcp-2, 0x1.9978eep-3, -0x1.230abp-3,  0x1.b4dfdcp-4,
                            -0x1.3553f4p-4, 0x1.61f756p-5, -0x1.0c23fep-6, 0x1.7ec1c4p-9};
constexpr double kAsin[] = {0x1.5555c8p-3, 0x1.330206p-4, 0x1.747b72p-5, 0x1.8c415ap-6, 0x1.5959aap-5};

constexpr double kPi[] = {0x1.921fb6p1, -0x1.777a5cp-24, -0x1.ee59dap-49};
constexpr double kShifter = 0x1.8p23;  // Adding it rounds to a whole number, which is left in the low bits.
constexpr double kLargest = 32768;     // Beyond it the quotient misses the nearest multiple too far.

Expr minus_multiple_of_pi(Expr a, const Expr& multiple) {
  for (const double part : kPi) a = mul_add(multiple, -part, a);
  return a;
}

// turns * pi - angle
Expr short_of(double turns, const Expr& angle) { return turns * kPi[0] - (angle - turns * kPi[1]); }

// Takes whole multiples of pi (for the cosine, odd halves) from x.
Expr sine_of(const Expr& node) {
  const Expr a = abs(node->operands[0]);
  const bool is_cosine = node->op == Op::kCos;
  const Expr shifted = mul_add(a, std::numbers::inv_pi, like(a, is_cosine ? 0.5 : 0)) + kShifter;
  const Expr multiple = is_cosine ? shifted - kShifter - 0.5 : shifted - kShifter;
  const Expr sine = at_most(at_least(odd_series(minus_multiple_of_pi(a, multiple), kSin), -1), 1);
  const Expr odd = bits(shifted) << 31;
  return select(a > kLargest, node, flip_sign(sine, is_cosine ? odd : odd ^ sign_bit(node->operands[0])));
}

Expr tangent_of(const Expr& node) {
  const Expr& x = node->operands[0];
  const Expr shifted = mul_add(abs(x), 2 * std::numbers::inv_pi, like(x, kShifter));
  const Expr near = odd_series(minus_multiple_of_pi(abs(x), (shifted - kShifter) * 0.5), kTan);
  const Expr tangent = select(equal(bits(shifted) & 1, 0.0), near, -1.0 / near);
  return select(abs(x) > kLargest, node, flip_sign(tangent, sign_bit(x)));
}

Expr arc_tangent_of(const Expr& x) {
  const Expr a = abs(x);
  const Expr angle = odd_series(select(a > 1.0, 1.0 / a, a), kAtan);
  return flip_sign(select(a > 1.0, short_of(0.5, angle), angle), sign_bit(x));
}

Expr arc_tangent_of(const Expr& y, const Expr& x) {
  const Expr is_steep = abs(y) > abs(x);
  const Expr quotient = select(is_steep, abs(x), abs(y)) / select(is_steep, abs(y), abs(x));
  // Two zeros and two infinities have an angle, but no quotient.
  const Expr angle = odd_series(select(equal(abs(x), abs(y)), cast(x.type(), abs(x) > 0.0), quotient), kAtan);
  const Expr in_quadrant = select(is_steep, short_of(0.5, angle), angle);
  return flip_sign(select(bits(x) < 0.0, short_of(1, in_quadrant), in_quadrant), sign_bit(y));
}

// Up to 1/2 this is asin(a). Beyond, it is half of acos(a).
Expr reduced_arc_sine(const Expr& a) { return odd_series(select(a > 0.5, square_root((1.0 - a) * 0.5), a), kAsin); }

Expr arc_sine_of(const Expr& x) {
  const Expr angle = reduced_arc_sine(abs(x));
  return flip_sign(select(abs(x) > 0.5, short_of(0.5, angle + angle), angle), sign_bit(x));
}

Expr arc_cosine_of(const Expr& x) {
  const Expr angle = reduced_arc_sine(abs(x));
  const Expr near_an_end = select(x < 0.0, short_of(1, angle + angle), angle + angle);
  return select(abs(x) > 0.5, near_an_end, short_of(0.5, flip_sign(angle, sign_bit(x))));
}

}  // namespace

Expr expand_circular(const Expr& node) {
  switch (node->op) {
    case Op::kSin:
    case Op::kCos: return sine_of(node);
    case Op::kTan: return tangent_of(node);
    case Op::kAsin: return arc_sine_of(node->operands[0]);
    case Op::kAcos: return arc_cosine_of(node->operands[0]);
    case Op::kAtan: return arc_tangent_of(node->operands[0]);
    case Op::kAtan2: return arc_tangent_of(node->operands[0], node->operands[1]);
    default: return node;
  }
}

}  // namespace xlalite::cpu
