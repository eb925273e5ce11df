#include <array>
#include <numbers>

#include "cpu/math.h"
#include "cpu/math_terms.h"

namespace xlalite::cpu {
namespace {

using namespace terms;

// The odd series of sin up to pi / 2, of tan up to pi / 4, of atan up to 1, and of asin up to 1/2.
constexpr double kSinF32[] = {-0x1.55554cp-3, 0x1.110edap-7, -0x1.9f70fp-13, 0x1.5dc904p-19};
constexpr double kTanF32[] = {0x1.5554d4p-2, 0x1.112feep-3, 0x1.b5421cp-5, 0x1.92541p-6, 0x1.7e3342p-9, 0x1.37884ap-7};
constexpr double kAtanF32[] = {-0x1.5554dcp-2, 0x1.9978eep-3, -0x1.230abp-3,  0x1.b4dfdcp-4,
                               -0x1.3553f4p-4, 0x1.61f756p-5, -0x1.0c23fep-6, 0x1.7ec1c4p-9};
constexpr double kAsinF32[] = {0x1.5555c8p-3, 0x1.330206p-4, 0x1.747b72p-5, 0x1.8c415ap-6, 0x1.5959aap-5};

constexpr double kSinF64[] = {-0x1.5555555555555p-3,  0x1.11111111110ddp-7,   -0x1.a01a01a017078p-13,
                              0x1.71de3a5408dfbp-19,  -0x1.ae6455c15341bp-26, 0x1.61242495e3c61p-33,
                              -0x1.ae6856db02768p-41, 0x1.906d630a48e8dp-49,  -0x1.84af9b52fbd5fp-58};
constexpr double kAtanF64[] = {
    -0x1.5555555555526p-2, 0x1.99999999955b4p-3,  -0x1.249249237f57dp-3, 0x1.c71c717fcf76dp-4,   -0x1.745d11ae74c7ap-4,
    0x1.3b13669a2a047p-4,  -0x1.110e5126fd02dp-4, 0x1.e1bba66c1a4b8p-5,  -0x1.ae5e72c0e6984p-5,  0x1.82dad79d1736p-5,
    -0x1.59a3ff2ac6667p-5, 0x1.2c2e5ccfd4e26p-5,  -0x1.e9fa0da6643e9p-6, 0x1.683cc98472e13p-6,   -0x1.c78fcd542af16p-7,
    0x1.d7b927bbdceedp-8,  -0x1.7a399ad4364a2p-9, 0x1.b3facbcd7bb8ap-11, -0x1.3f364d4b9695cp-13, 0x1.bbed9f7b04237p-17};
constexpr double kAsinF64[] = {0x1.5555555555556p-3, 0x1.3333333332ecap-4, 0x1.6db6db6e31f13p-5, 0x1.f1c71c1db0623p-6,
                               0x1.6e8bb1c8209a2p-6, 0x1.1c4d35cf95421p-6, 0x1.c9cf07674736ap-7, 0x1.782651caa6547p-7,
                               0x1.52420b04b37bep-7, 0x1.65a9c4dfcf8b2p-8, 0x1.1d189408314eep-6, -0x1.e6aaa8a0a04ccp-7,
                               0x1.d72b2bc8155f8p-6};

struct CircularTerms {
  std::array<double, 3> pi;  // In parts.
  double shifter;            // Adding it rounds to a whole number, which is left in the low bits.
  double largest;            // Beyond it the quotient misses the nearest multiple of pi too far.
  Coefficients sin;
  Coefficients atan;
};
constexpr CircularTerms kCircularSingle = {
    {0x1.921fb6p1, -0x1.777a5cp-24, -0x1.ee59dap-49}, 0x1.8p23, 0x1p15, kSinF32, kAtanF32};
constexpr CircularTerms kCircularDouble = {
    {0x1.921fb54442d18p1, 0x1.1a62633145c07p-53, -0x1.f1976b7ed8fbcp-109}, 0x1.8p52, 0x1p30, kSinF64, kAtanF64};

const CircularTerms& circular_terms_of(const Expr& x) { return is_single(x) ? kCircularSingle : kCircularDouble; }

Expr minus_multiple_of_pi(Expr a, const Expr& multiple) {
  for (const double part : circular_terms_of(a).pi) a = mul_add(multiple, -part, a);
  return a;
}

// turns * pi - angle
Expr short_of(double turns, const Expr& angle) {
  const std::array<double, 3>& pi = circular_terms_of(angle).pi;
  return turns * pi[0] - (angle - turns * pi[1]);
}

// Takes whole multiples of pi (for the cosine, odd halves) from x.
Expr sine_of(const Expr& node) {
  const Expr a = abs(node->operands[0]);
  const CircularTerms& format = circular_terms_of(a);
  const bool is_cosine = node->op == Op::kCos;
  const Expr shifted = mul_add(a, std::numbers::inv_pi, like(a, is_cosine ? 0.5 : 0)) + format.shifter;
  const Expr multiple = is_cosine ? shifted - format.shifter - 0.5 : shifted - format.shifter;
  const Expr sine = at_most(at_least(odd_series(minus_multiple_of_pi(a, multiple), format.sin), -1), 1);
  const Expr odd = bits(shifted) << (bits_of(a.type()) - 1);
  return select(a > format.largest, node, flip_sign(sine, is_cosine ? odd : odd ^ sign_bit(node->operands[0])));
}

Expr tangent_of(const Expr& node) {
  const Expr& x = node->operands[0];
  const CircularTerms& format = circular_terms_of(x);
  const Expr shifted = mul_add(abs(x), 2 * std::numbers::inv_pi, like(x, format.shifter));
  const Expr angle = minus_multiple_of_pi(abs(x), (shifted - format.shifter) * 0.5);
  const Expr is_even = equal(bits(shifted) & 1, 0.0);
  Expr tangent;
  if (is_single(x)) {
    const Expr near = odd_series(angle, kTanF32);
    tangent = select(is_even, near, -1.0 / near);
  } else {
    const Expr sine = odd_series(angle, kSinF64);
    const Expr half = odd_series(angle * 0.5, kSinF64);
    const Expr cosine = mul_add(half * -2.0, half, like(x, 1));
    tangent = select(is_even, sine, -cosine) / select(is_even, cosine, sine);
  }
  return select(abs(x) > format.largest, node, flip_sign(tangent, sign_bit(x)));
}

Expr arc_tangent_of(const Expr& x) {
  const Expr a = abs(x);
  const Expr angle = odd_series(select(a > 1.0, 1.0 / a, a), circular_terms_of(x).atan);
  return flip_sign(select(a > 1.0, short_of(0.5, angle), angle), sign_bit(x));
}

Expr arc_tangent_of(const Expr& y, const Expr& x) {
  const Expr is_steep = abs(y) > abs(x);
  const Expr quotient = select(is_steep, abs(x), abs(y)) / select(is_steep, abs(y), abs(x));
  // Two zeros and two infinities have an angle, but no quotient.
  const Expr angle =
      odd_series(select(equal(abs(x), abs(y)), cast(x.type(), abs(x) > 0.0), quotient), circular_terms_of(x).atan);
  const Expr in_quadrant = select(is_steep, short_of(0.5, angle), angle);
  return flip_sign(select(bits(x) < 0.0, short_of(1, in_quadrant), in_quadrant), sign_bit(y));
}

// Up to 1/2 this is asin(a). Beyond, it is half of acos(a).
Expr reduced_arc_sine(const Expr& a) {
  return odd_series(select(a > 0.5, square_root((1.0 - a) * 0.5), a), is_single(a) ? Coefficients(kAsinF32) : kAsinF64);
}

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
