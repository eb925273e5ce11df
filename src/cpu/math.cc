#include "cpu/math.h"

#include <cmath>
#include <numbers>

#include "cpu/math_terms.h"

namespace xlalite::cpu {
namespace {

using namespace ir;
using namespace terms;

// expm1(r) = r + r^2 P(r) for |r| <= log(2) / 2.
constexpr double kExpm1F32[] = {0x1.fffffep-2, 0x1.5554bp-3, 0x1.555716p-5, 0x1.12279ep-7, 0x1.6b7376p-10};
constexpr double kExpm1F64[] = {0x1p-1,
                                0x1.5555555555559p-3,
                                0x1.555555555554dp-5,
                                0x1.111111110f655p-7,
                                0x1.6c16c16c1aafep-10,
                                0x1.a01a01b0036d9p-13,
                                0x1.a01a018e0f1d8p-16,
                                0x1.71ddf80f86bfep-19,
                                0x1.27e51339881a6p-22,
                                0x1.af5f2c464c9c2p-26,
                                0x1.1f1a36b0a9e8ap-29};
// log1p(f) = f + f^2 P(f) for 1 + f between the roots of 1/2 and 2.
constexpr double kLog1pF32[] = {-0x1.fffffap-2, 0x1.5556f4p-2, -0x1.0004b4p-2, 0x1.98d2a8p-3,
                                -0x1.5358fp-3,  0x1.31827p-3,  -0x1.252026p-3, 0x1.6616bcp-4};
// atanh(s) = s + s^3 P(s^2) for |s| <= 0.1716.
constexpr double kAtanhF64[] = {0x1.5555555555592p-2, 0x1.999999997ff2bp-3, 0x1.24924941e0829p-3, 0x1.c71c5214811cdp-4,
                                0x1.74663d04574f6p-4, 0x1.39a1e2daf37a5p-4, 0x1.2f041b8e6ae61p-4};
// log(erfc(a)) = a P(a) for a in [0, 4].
constexpr double kLogErfcF32[] = {-0x1.20dd76p0,   -0x1.45f28ap-1,  -0x1.a523cap-4, 0x1.3cb30cp-6,
                                  -0x1.c67ed6p-13, -0x1.461ca8p-10, 0x1.8cb55cp-12, -0x1.527c44p-15};
// erfc(a) = exp(-a^2) t P(t - 1/2) with t = 2 / (2 + a).
constexpr double kErfcF32[] = {0x1.058672p-1,  0x1.5fd38ep-1, 0x1.1e2dc4p-1, 0x1.2a7c72p-3,  -0x1.605012p-3,
                               -0x1.a5db74p-4, 0x1.8f7ceap-4, 0x1.7d2ce4p-5, -0x1.1984c6p-4, 0x1.ad0bap-7};
constexpr double kErfcF64[] = {
    0x1.058671b52c776p-1,  0x1.5fd386754eff9p-1,  0x1.1e2deea6b1134p-1,  0x1.2a88e6107d20dp-3,  -0x1.606e41551cad4p-3,
    -0x1.a89eaff8175e1p-4, 0x1.9517bb67445c2p-4,  0x1.b6fbf9625fcc2p-5,  -0x1.5ba43689ff994p-4, -0x1.2053eaa6166ecp-7,
    0x1.2ef9f5578fbbdp-4,  -0x1.1e7767eeacd8bp-5, -0x1.6bf95dd5e0171p-5, 0x1.0e8111248c53cp-4,  -0x1.2fb2e880c16e2p-7,
    -0x1.e9f03100e789dp-5, 0x1.0ea62274c05e1p-4,  0x1.4258d37cf6cfcp-11, -0x1.40a2417bc4936p-4, 0x1.4f52982943dd4p-4,
    0x1.e85cb5e344f69p-7,  -0x1.be94a700a7de5p-4, 0x1.1a650ca30fb3fp-4,  0x1.62df437acb9bap-5,  -0x1.0bc25364e5fd2p-4,
    0x1.3545326c3ebefp-6};
// erf(x) = x P(x^2) for |x| <= 1.
constexpr double kErfF64[] = {0x1.20dd750429b6dp0,   -0x1.812746b0379b2p-2,  0x1.ce2f21a0408d1p-4,
                              -0x1.b82ce311ee09bp-6, 0x1.565bccf7e2856p-8,   -0x1.c02db0149d904p-11,
                              0x1.f9a2b75531772p-14, -0x1.f4ca204c771c5p-17, 0x1.b97e44280cfb9p-20,
                              -0x1.5bfe76384472p-23, 0x1.d6e3ddfeb1f49p-27,  -0x1.ab15c51d2ebebp-31};
// With w = -log(1 - y^2), erfinv(y) = y P(w - 2.5) for w < 5, and y sqrt(w) Q(1 / sqrt(w) - 1/4) beyond.
constexpr double kErfinvCentreF32[] = {1.5014094,      0.24664028,     -0.0041773943, -0.001252724,  0.00021835165,
                                       -4.9729524e-06, -3.4648074e-06, 4.6807008e-07, 2.3420522e-08, -8.915441e-09};
constexpr double kErfinvTailF32[] = {0.9599459, -0.19818458, 0.08065333, 0.5631415,  -0.5817382, 6.472375,
                                     38.573177, 9.834796,    -935.8229,  -423.78317, 9370.18,    -7557.867};

constexpr double kFirstTermsOfLog1p[] = {1, -1.0 / 2, 1.0 / 3, -1.0 / 4};
// 2 atanh(s) = 2 s + 2 s^3 / 3 + s^5 P(s^2) for |s| <= 0.1716, to 2^-64.
constexpr double kAtanhTail[] = {2.0 / 5,  2.0 / 7,  2.0 / 9,  2.0 / 11, 2.0 / 13,
                                 2.0 / 15, 2.0 / 17, 2.0 / 19, 2.0 / 21, 2.0 / 23};

struct Precision {
  int fraction_bits;
  int bias;
  // log(2) in two parts; the first times any exponent is exact.
  double ln2_high;
  double ln2_low;
  Coefficients expm1;
};
constexpr Precision kSingle = {23, 127, 0x1.62e4p-1, 0x1.7f7d1cp-20, kExpm1F32};
constexpr Precision kDouble = {52, 1023, 0x1.62e42feep-1, 0x1.a39ef35793c76p-33, kExpm1F64};

const Precision& precision_of(const Expr& x) { return is_single(x) ? kSingle : kDouble; }

// exp(x) = 2^n exp(r), with |r| <= log(2) / 2.
class Exponential {
 public:
  Exponential(const Expr& x, int bias)
      : precision_(precision_of(x)),
        // Adding this rounds to a whole number, and leaves n + bias in the low bits.
        shifter_(1.5 * std::ldexp(1.0, precision_.fraction_bits) + bias),
        shifted_(mul_add(x, std::numbers::log2e, like(x, shifter_))),
        n_(shifted_ - shifter_),
        r_(mul_add(n_, -precision_.ln2_low, mul_add(n_, -precision_.ln2_high, x))),
        rough_r_(mul_add(n_, -std::numbers::ln2, x)) {}

  // Needs a bias of 0, and x within the range below.
  Expr exp(const Target& target) const {
    const Expr one = like(r_, 1);
    const Expr fraction = mul_add(mul_add(polynomial(r_, precision_.expm1), r_, one), r_, one);
    if (target.has_avx512()) return apply(Op::kScale, {fraction, n_});
    const Expr scaled = min(bits(fraction) + exponent_bits(shifted_), bits(like(r_, kInfinity)));
    // The last step brings back a NaN, and flushes a denormal.
    return mul_add(r_, 0, bitcast(r_.type(), scaled));
  }

  // These need the format's bias. 2^(bias + 1) overflows where the result need not, so the last 2 comes separately.
  Expr expm1() const {
    return expm1_from(at_most(shifted_, shifter_ + precision_.bias), r_, polynomial(r_, precision_.expm1)) *
           at_least(n_ - (precision_.bias - 1), 1);
  }
  // For functions that level off, and so hide an error that grows with n. Its chain is short, for recurrences.
  Expr small_expm1() const {
    const Expr& r = rough_r_;
    const Coefficients terms = precision_.expm1;
    return expm1_from(shifted_, r, mul_add(r * r, polynomial(r, terms.subspan(2)), polynomial(r, terms.first(2))));
  }

 private:
  Expr exponent_bits(const Expr& shifted) const { return bits(shifted) << precision_.fraction_bits; }
  Expr expm1_from(const Expr& shifted, const Expr& r, const Expr& series) const {
    const Expr power = bitcast(shifted.type(), exponent_bits(shifted));
    return mul_add(mul_add(r * r, series, r), power, power - 1.0);
  }

  const Precision& precision_;
  double shifter_;
  Expr shifted_;
  Expr n_;
  Expr r_;
  Expr rough_r_;
};

// Past these ends the result is denormal or infinite anyway.
Expr within_exp_range(const Expr& x) {
  return is_single(x) ? at_most(at_least(x, -87.5), 89) : at_most(at_least(x, -708.5), 710);
}

Expr exp_of(const Expr& x, const Target& target) { return Exponential(within_exp_range(x), 0).exp(target); }
Expr small_expm1_of(const Expr& x) { return Exponential(x, precision_of(x).bias).small_expm1(); }
Expr expm1_of(const Expr& x) {
  return select(equal(x, 0.0), x, Exponential(within_exp_range(x), precision_of(x).bias).expm1());
}

// x = 2^exponent * (1 + f), with 1 + f between the roots of 1/2 and 2.
std::pair<Expr, Expr> exponent_and_fraction(const Expr& x) {
  const int fraction_bits = precision_of(x).fraction_bits;
  const Expr exponent = (bits(x) - bits(like(x, std::sqrt(0.5)))) >> fraction_bits;
  return {cast(x.type(), cast(DType::kI32, exponent)), bitcast(x.type(), bits(x) - (exponent << fraction_bits)) - 1.0};
}

Expr log_of(const Expr& x) {
  const auto [exponent, f] = exponent_and_fraction(x);
  Expr near_one;
  if (is_single(x)) {
    near_one = mul_add(f * f, polynomial(f, kLog1pF32), f);
  } else {
    // 2 atanh(s), with its first term 2 s written as f - s f to keep the division's error small.
    const Expr s = f / (f + 2.0);
    near_one = mul_add(s, mul_add(s * s * 2.0, polynomial(s * s, kAtanhF64), -f), f);
  }
  const Expr finite = mul_add(exponent, std::numbers::ln2, near_one);
  return select(x > 0.0, select(x < kInfinity, finite, x), select(equal(x, 0.0), -kInfinity, like(x, kNan)));
}

Expr log1p_of(const Expr& x) {
  const Expr u = x + 1.0;
  const Expr lost = select((u > 0.0) & (u < kInfinity), (x - (u - 1.0)) / u, 0.0);
  return select(equal(x, 0.0), x, log_of(u) + lost);
}

Expr tanh_of(const Expr& x) {
  const Expr a = at_most(abs(x), 20);
  const Expr grown = small_expm1_of(a + a);
  // The sign is ready long before, so a recurrence does not wait for it.
  return grown * flip_sign(like(x, 1), sign_bit(x)) / (grown + 2.0);
}

Expr erf_of(const Expr& x) {
  const Expr a = at_most(abs(x), 4);
  return flip_sign(abs(small_expm1_of(a * polynomial(a, kLogErfcF32))), sign_bit(x));
}

Expr erfc_of(const Expr& x, const Target& target) {
  const Expr a = at_most(abs(x), is_single(x) ? 9.38 : 26.65);
  const Expr t = 2.0 / (a + 2.0);
  const Expr square = a * a;
  // 2 + a was rounded, and t again. One step of Newton's method takes both errors out of the factor t.
  const Expr lost = mul_add(-t, a, mul_add(t, -2, like(t, 2))) * (t * 0.5);
  const Expr sum = polynomial(t - 0.5 + lost, is_single(x) ? Coefficients(kErfcF32) : kErfcF64);
  const Expr ratio = mul_add(t, sum, lost * sum);
  const Expr tail = exp_of(-square, target) * mul_add(mul_add(-a, a, square), ratio, ratio);
  return select(x < 0.0, 2.0 - tail, tail);
}

Expr double_erf_of(const Expr& x, const Target& target) {
  return select(abs(x) < 1.0, x * polynomial(x * x, kErfF64), flip_sign(1.0 - erfc_of(abs(x), target), sign_bit(x)));
}

// `rest` is 1 - |y|.
Expr inverse_erf_of(const Expr& y, const Expr& rest) {
  const Expr w = -log_of(rest * (2.0 - rest));
  const Expr root = square_root(w);
  const Expr tail = select(w < kInfinity, root * polynomial(1.0 / root - 0.25, kErfinvTailF32), w);
  return y * select(w < 5.0, polynomial(w - 2.5, kErfinvCentreF32), tail);
}

// One step of Halley's method triples the digits of the estimate for float32, or of the asymptotic one beyond that. In
// the tail it works on the logarithm of erfc, which is close to a parabola.
Expr double_inverse_erf_of(const Expr& y, const Expr& rest, const Target& target) {
  constexpr double kLastNormal = 26.54;  // Beyond it erfc is denormal, which counts as zero.
  const Expr w = -log_of(rest);
  const Expr first = w - 0.5 * log_of(w * std::numbers::pi);
  const Expr far = square_root(w - 0.5 * log_of(first * std::numbers::pi) - 0.5 / first);
  const Expr x = select(w < 80.0, inverse_erf_of(abs(y), rest), at_most(far, kLastNormal));
  const Expr slope = exp_of(-(x * x), target) * (2 * std::numbers::inv_sqrtpi);
  const Expr beyond = erfc_of(x, target);
  const Expr is_tail = rest < 0.5;
  constexpr double kAwayFromDenormals = 0x1p100;
  const Expr excess = mul_add(beyond, kAwayFromDenormals, rest * -kAwayFromDenormals) / (rest * kAwayFromDenormals);
  const Expr log_ratio = excess * polynomial(excess, kFirstTermsOfLog1p);
  const Expr newton =
      select(is_tail, log_ratio * (beyond / slope), mul_add(-x, polynomial(x * x, kErfF64), abs(y)) / slope);
  const Expr bend = select(is_tail, slope / beyond * 0.5 - x, -x);
  const Expr refined = x + newton / mul_add(newton, bend, like(x, 1));
  return flip_sign(select(rest > 0.0, select(abs(y) < 1e-30, abs(y) * (0.5 / std::numbers::inv_sqrtpi), refined),
                          select(equal(rest, 0.0), kInfinity, like(x, kNan))),
                   sign_bit(y));
}

Expr erfinv_of(const Expr& y, const Expr& rest, const Target& target) {
  return is_single(y) ? inverse_erf_of(y, rest) : double_inverse_erf_of(y, rest, target);
}

// exp(a) overflows just before half of it does. From `kLarge` on, exp(-a) no longer counts either.
constexpr double kLarge = 64;
Expr half_exp_of(const Expr& a, const Target& target) {
  return exp_of(select(a > kLarge, a - 1.0, a), target) * select(a > kLarge, std::numbers::e / 2, like(a, 0.5));
}

Expr cosh_of(const Expr& x, const Target& target) {
  const Expr half = half_exp_of(abs(x), target);
  return half + 0.25 / half;
}

Expr sinh_of(const Expr& x) {
  const Expr a = abs(x);
  const Expr grown = expm1_of(select(a > kLarge, a - 1.0, a));
  const Expr small = mul_add(grown / (grown + 1.0), 0.5, grown * 0.5);
  return flip_sign(select(a > kLarge, grown * (std::numbers::e / 2), select(a < 1e-10, a, small)), sign_bit(x));
}

// log(1 + rise), where that is log(2 a) once a is so large that `rise` might overflow.
Expr area_of(const Expr& a, const Expr& rise) {
  constexpr double kHuge = 0x1p54;
  return log1p_of(select(a > kHuge, a, rise)) + select(a > kHuge, std::numbers::ln2, like(a, 0));
}

Expr asinh_of(const Expr& x) {
  const Expr a = abs(x);
  return flip_sign(area_of(a, a + a * a / (square_root(mul_add(a, a, like(a, 1))) + 1.0)), sign_bit(x));
}

Expr acosh_of(const Expr& x) {
  const Expr t = x - 1.0;
  return select(x < 1.0, kNan, area_of(x, t + square_root(mul_add(t, t, t + t))));
}

Expr atanh_of(const Expr& x) {
  const Expr a = abs(x);
  return flip_sign(log1p_of((a + a) / (1.0 - a)) * 0.5, sign_bit(x));
}

// A number in two parts, of which the second is what rounding has taken from the first.
struct Exact {
  Expr high;
  Expr low;
};

// `a` must be 0, or no smaller than `b`.
Exact exact_sum(const Expr& a, const Expr& b) { return {a + b, (a - (a + b)) + b}; }
Exact exact_product(const Exact& a, const Exact& b) {
  const Expr high = a.high * b.high;
  return {high, mul_add(a.low, b.high, mul_add(a.high, b.low, mul_add(a.high, b.high, -high)))};
}

// To 2^-63, for a finite x above 0.
Exact exact_log_of(const Expr& x) {
  const auto [exponent, f] = exponent_and_fraction(x);
  const Exact divisor = exact_sum(like(x, 2), f);
  const Expr inverse = 1.0 / divisor.high;
  const Expr quotient = f * inverse;
  const Exact s = {quotient, mul_add(-quotient, divisor.low, mul_add(-quotient, divisor.high, f)) * inverse};
  const Exact square = exact_product(s, s);
  const Exact cube = exact_product(square, s);
  const Exact second = exact_product(cube, {like(x, 2.0 / 3), like(x, 0x1.5555555555555p-55)});
  const Exact start = exact_sum(exponent * kDouble.ln2_high, s.high + s.high);
  const Exact sum = exact_sum(start.high, second.high);
  const Expr small = mul_add(exponent, kDouble.ln2_low, mul_add(s.low, 2, start.low + sum.low + second.low));
  return exact_sum(sum.high, mul_add(cube.high * square.high, polynomial(square.high, kAtanhTail), small));
}

// a^y for an a that is not negative. Before its last rounding it is within half a unit, so 10^2 is 100.
Expr double_power_of(const Expr& a, const Expr& y) {
  constexpr double kBeyondRange = 750;
  constexpr double kShifter = 0x1.8p52 + kDouble.bias;
  const Exact logarithm = exact_log_of(a);
  const Expr high = select(equal(a, 0.0), -kInfinity, select(a < kInfinity, logarithm.high, a));
  const Expr whole = y * high;
  const Expr lost = select(abs(whole) < kBeyondRange, mul_add(y, logarithm.low, mul_add(y, high, -whole)), 0.0);
  const Expr exponent = at_most(at_least(whole, -kBeyondRange), kBeyondRange);
  const Expr n = apply(Op::kRint, {exponent * std::numbers::log2e});
  const Exact r = exact_sum(mul_add(n, -kDouble.ln2_high, exponent), mul_add(n, -kDouble.ln2_low, lost));
  const Exact start = exact_sum(like(a, 1), r.high);
  const Expr rest = mul_add(r.high * r.high, polynomial(r.high, kExpm1F64), mul_add(r.low, start.high, start.low));
  // 2^n itself may be out of range.
  const auto two_to = [&](const Expr& k) { return bitcast(DType::kF64, bits(k + kShifter) << kDouble.fraction_bits); };
  const Expr half = apply(Op::kRint, {n * 0.5});
  return (start.high + rest) * two_to(half) * two_to(n - half);
}

Expr pow_of(const Expr& node, const Target& target) {
  const Expr& x = node->operands[0];
  const Expr& y = node->operands[1];
  if (y.is_constant()) {
    const double exponent = y->constant.as_double();
    if (exponent == 1) return x;
    if (exponent == 2) return x * x;
    if (exponent == 3) return x * x * x;
    if (exponent == 4) return (x * x) * (x * x);
    if (exponent == -1) return 1.0 / x;
    if (exponent == 0.5) return select(equal(x, -kInfinity), kInfinity, apply(Op::kSqrt, {x + 0.0}));
  }
  if (!is_single(x) && !target.has_fma()) return node;
  const Expr magnitude =
      is_single(x) ? cast(DType::kF32, exp_of(cast(DType::kF64, y) * log_of(cast(DType::kF64, abs(x))), target))
                   : double_power_of(abs(x), y);
  const auto is_whole = [](const Expr& value) { return equal(apply(Op::kFloor, {value}), value); };
  const Expr power = flip_sign(magnitude, select(is_whole(y) & ~is_whole(y * 0.5), sign_bit(x), 0.0));
  const Expr is_one = equal(y, 0.0) | equal(x, 1.0) | (equal(x, -1.0) & equal(abs(y), kInfinity));
  return select(is_one, 1.0, select((x < 0.0) & (x > -kInfinity) & ~is_whole(y), kNan, power));
}

Expr rsqrt_of(const Expr& x, const Target& target) {
  if (!is_single(x) || !target.is_x86() || !target.has_fma()) return 1.0 / apply(Op::kSqrt, {x});
  const Expr y = apply(Op::kRsqrtEstimate, {x});
  const Expr error = mul_add(-(x * y), y, like(x, 1));
  // AVX-512 estimates 14 bits. The 12 of AVX need the series' second term.
  const Expr slope = target.has_avx512() ? like(x, 0.5) : mul_add(error, 0.375, like(x, 0.5));
  const Expr refined = mul_add(y * slope, error, y);
  return select(is_nan(refined), y, refined);
}

// Processors have no vector instruction for it, and a quotient of doubles is exact enough for 32 bits.
Expr integer_division(const Expr& node) {
  const Expr& a = node->operands[0];
  const Expr& b = node->operands[1];
  if (b.is_constant() || size_of(a.type()) == 8 || a.type() == DType::kU32) return node;
  const Expr quotient = cast(a.type(), cast(DType::kF64, a) / cast(DType::kF64, b));
  return select(equal(b, 0.0), 0.0, node->op == Op::kDiv ? quotient : a - quotient * b);
}

// The rounded quotient is the true one or one more, and a fused multiply-add then leaves the exact rest. The library
// takes quotients with too many digits for that, and divisors whose rest may be denormal.
Expr remainder_of(const Expr& node) {
  const Expr& x = node->operands[0];
  const Expr a = abs(x);
  const Expr b = abs(node->operands[1]);
  const Expr quotient = apply(Op::kFloor, {a / b});
  const Expr rest = mul_add(-quotient, b, a);
  const Expr needs_library = is_nan(quotient) | (quotient > (is_single(x) ? 0x1p23 : 0x1p52)) |
                             (b < (is_single(x) ? 0x1p-100 : 0x1p-960)) | equal(b, kInfinity);
  return select(needs_library, node, select(a < b, x, flip_sign(select(rest < 0.0, rest + b, rest), sign_bit(x))));
}

Expr widen_half(const Expr& x) {
  const Expr half = cast(DType::kU32, bitcast(DType::kU16, x));
  if (x.type() == DType::kBF16) return bitcast(DType::kF32, half << 16);
  const Expr magnitude = half & 0x7fff;
  const Expr denormal = bitcast(DType::kU32, cast(DType::kF32, bitcast(DType::kI32, magnitude)) * 0x1p-24);
  const Expr normal = (magnitude << 13) + select(magnitude < 0x7c00, like(half, 112 << 23), 224 << 23);
  return bitcast(DType::kF32, select(magnitude < 0x400, denormal, normal) | ((half & 0x8000) << 16));
}

Expr narrow_to_half(DType type, const Expr& x) {
  const Expr all = bitcast(DType::kU32, x);
  const auto to_nearest_even = [](const Expr& value, int dropped) {
    return value + ((1 << (dropped - 1)) - 1) + ((value >> dropped) & 1);
  };
  if (type == DType::kBF16) {
    const Expr rounded = select(is_nan(x), (all & 0x80000000) | 0x7fc00000, to_nearest_even(all, 16));
    return bitcast(type, cast(DType::kU16, rounded >> 16));
  }
  const Expr denormal = bitcast(DType::kU32, abs(x) + 0.5) - 0x3f000000;
  const Expr normal = min((to_nearest_even(all & 0x7fffffff, 13) >> 13) - (112 << 10), 0x7c00);
  const Expr half = select(is_nan(x), 0x7e00, select(abs(x) < 0x1p-14, denormal, normal));
  return bitcast(type, cast(DType::kU16, half | ((all >> 16) & 0x8000)));
}

Expr cast_of(const Expr& node, const Target& target) {
  const Expr& x = node->operands[0];
  const auto needs_bit_work = [&](DType type) {
    return type == DType::kBF16 || (type == DType::kF16 && target.is_x86() && !target.has("f16c"));
  };
  if (needs_bit_work(x.type())) return widen_half(x);
  return needs_bit_work(node.type()) ? narrow_to_half(node.type(), x) : node;
}

}  // namespace

Expr expand_math(const Expr& node, const Target& target) {
  if (node->operands.empty()) return node;
  const Expr& x = node->operands[0];
  switch (node->op) {
    case Op::kOnlyWhere: return node->operands[1];
    case Op::kCast: return cast_of(node, target);
    case Op::kDiv: return is_integer(x.type()) ? integer_division(node) : node;
    case Op::kRem:
      if (is_integer(x.type())) return integer_division(node);
      return target.has_fma() ? remainder_of(node) : node;
    case Op::kRsqrt: return rsqrt_of(x, target);
    case Op::kExp: return exp_of(x, target);
    case Op::kExpm1: return expm1_of(x);
    case Op::kLog: return log_of(x);
    case Op::kLog1p: return log1p_of(x);
    case Op::kTanh: return tanh_of(x);
    case Op::kSigmoid: return 1.0 / (exp_of(-x, target) + 1.0);
    case Op::kErf:
      if (is_single(x)) return erf_of(x);
      return target.has_fma() ? double_erf_of(x, target) : node;
    case Op::kErfc: return target.has_fma() ? erfc_of(x, target) : node;
    case Op::kErfinv: return is_single(x) || target.has_fma() ? erfinv_of(x, 1.0 - abs(x), target) : node;
    case Op::kNdtri:
      if (!is_single(x) && !target.has_fma()) return node;
      return erfinv_of(x + x - 1.0, min(x, 1.0 - x) * 2.0, target) * std::numbers::sqrt2;
    case Op::kLgamma:
    case Op::kDigamma: return target.has_fma() ? expand_gamma(node, target) : node;
    case Op::kSinh: return sinh_of(x);
    case Op::kCosh: return cosh_of(x, target);
    case Op::kAsinh: return asinh_of(x);
    case Op::kAcosh: return acosh_of(x);
    case Op::kAtanh: return atanh_of(x);
    case Op::kPow: return pow_of(node, target);
    default: return target.has_fma() ? expand_circular(node) : node;
  }
}

}  // namespace xlalite::cpu
