// The logarithm of the gamma function, and its derivative. Both are computed in double precision.
#include <numbers>

#include "cpu/math.h"
#include "cpu/math_terms.h"

namespace xlalite::cpu {
namespace {

using namespace terms;

// lgamma(x) = (x - 1) (x - 2) Q(x - 15/8) for x in [3/4, 3].
constexpr double kLogGammaCore[] = {
    0x1.be5346f51a230p-2,  -0x1.bf346f5de0acbp-4,  0x1.384caef1e4605p-5,   -0x1.f3cb04074b634p-7,
    0x1.ae0b9be13d590p-8,  -0x1.82bef48e2ba3bp-9,  0x1.661e03b5ba5d6p-10,  -0x1.527a92682cf67p-11,
    0x1.44c7250a52bd9p-12, -0x1.3b3d502937300p-13, 0x1.34c4da3915f22p-14,  -0x1.30aaf9213f11cp-15,
    0x1.2e70d2ed55db9p-16, -0x1.2d91310ec7536p-17, 0x1.2e359f2e4dd38p-18,  -0x1.32cc76e70fec7p-19,
    0x1.35bf7866cd2cbp-20, -0x1.1d9ec4abca162p-21, 0x1.2137a0bf181d0p-22,  -0x1.f4cc5a22bb083p-23,
    0x1.0159ed1b752a6p-23, 0x1.2ea96969b3d7dp-24,  -0x1.3e96fe01ff57fp-25, -0x1.ea7c6df80c964p-24,
    0x1.fe805238a7ed2p-25, 0x1.22991c890bda0p-24,  -0x1.2efb02fc46992p-25, -0x1.1c555a3712c25p-25,
    0x1.283647e984749p-26, 0x1.37136d75f3e69p-27,  -0x1.442288471e374p-28, -0x1.70f0ab6f61de5p-30,
    0x1.802a29fe260dfp-31};
// From here on, these terms of Stirling's series and of its derivative are enough. They follow from Bernoulli's
// numbers.
constexpr int kAsymptotic = 10;
constexpr double kStirling[] = {1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680, 1.0 / 1188, -691.0 / 360360, 1.0 / 156};
constexpr double kStirlingSlope[] = {1.0 / 12, -1.0 / 120, 1.0 / 252, -1.0 / 240, 1.0 / 132, -691.0 / 32760, 1.0 / 12};

Expr expanded(Op op, const Expr& x, const Target& target) { return expand_math(apply(op, {x}), target); }
Expr angle_from_whole(const Expr& x) { return (x - apply(Op::kRint, {x})) * std::numbers::pi; }

// For an x that is not negative. Steps of lgamma(x + 1) = lgamma(x) + log(x) lead to the core.
Expr positive_log_gamma(const Expr& x, const Target& target) {
  const Expr is_small = x < 0.75;
  Expr y = x;
  Expr product = like(x, 1);
  for (int step = 3; step < kAsymptotic; ++step) {
    y = select(x > step, x - (step - 2), y);
    product = product * select(x > step, y, 1.0);
  }
  const Expr above_one = select(is_small, x, y - 1.0);
  const Expr above_two = select(is_small, x - 1.0, y - 2.0);
  const Expr offset = above_one - 0.875;
  const Coefficients all = kLogGammaCore;
  const Expr fourth = (offset * offset) * (offset * offset);
  const Expr sixteenth = (fourth * fourth) * (fourth * fourth);
  const Expr core = above_one * above_two *
                    mul_add(sixteenth, polynomial(offset, all.subspan(16)), polynomial(offset, all.first(16)));
  const Expr logarithm = expanded(Op::kLog, select(is_small | (x > kAsymptotic), x, product), target);
  const Expr inverse = 1.0 / x;
  constexpr double kHalfLogOfTwoPiOverE = 0.41893853320467274178;
  const Expr series = mul_add(inverse, polynomial(inverse * inverse, kStirling), like(x, kHalfLogOfTwoPiOverE));
  return select(x > kAsymptotic, mul_add(x - 0.5, logarithm - 1.0, series),
                core + select(is_small, -logarithm, logarithm));
}

Expr log_gamma_of(const Expr& node, const Target& target) {
  const Expr x = cast(DType::kF64, node->operands[0]);
  const Expr positive = positive_log_gamma(abs(x), target);
  const Expr sine = expanded(Op::kSin, angle_from_whole(x), target);
  const Expr reflected = -expanded(Op::kLog, abs(x * sine) * std::numbers::inv_pi, target) - positive;
  return cast(node.type(), select(x < -0x1p-60, select(x > -0x1p52, reflected, kInfinity), positive));
}

Expr digamma_of(const Expr& node, const Target& target) {
  const Expr x = cast(DType::kF64, node->operands[0]);
  const Expr y = select(x < 0.0, 1.0 - x, x);
  // The sum of 1 / (y + k) over ten steps, as one fraction. Opposite terms have the same numerator.
  const Expr outermost = y * (y + (kAsymptotic - 1));
  Expr top = like(x, 1);
  Expr bottom = outermost;
  for (int k = 1; 2 * k < kAsymptotic; ++k) {
    const Expr own = outermost + k * (kAsymptotic - 1 - k);
    top = mul_add(top, own, bottom);
    bottom = bottom * own;
  }
  const Expr steps = select(y < kAsymptotic, (y + y + (kAsymptotic - 1)) * top / bottom, 0.0);
  const Expr far = select(y < kAsymptotic, y + kAsymptotic, y);
  const Expr inverse = 1.0 / far;
  const Expr series = inverse * mul_add(inverse, polynomial(inverse * inverse, kStirlingSlope), like(x, 0.5));
  const Expr positive = expanded(Op::kLog, far, target) - series - steps;
  const Expr angle = angle_from_whole(x);
  const Expr reflected =
      select(equal(angle, 0.0), kNan, positive - std::numbers::pi / expanded(Op::kTan, angle, target));
  return cast(node.type(), select(x < 0.0, reflected, select(equal(x, 0.0), -kInfinity, positive)));
}

}  // namespace

Expr expand_gamma(const Expr& node, const Target& target) {
  return node->op == Op::kLgamma ? log_gamma_of(node, target) : digamma_of(node, target);
}

}  // namespace xlalite::cpu
