// Math functions. Their errors are in docs/numbers.md.
#include <cmath>
#include <numbers>

#include "ops/families/shared.h"

namespace xlalite::ops {
namespace {

// Grappler's chain of unary ops.
Results composition(OpContext& op) {
  Results value = op.input(0);
  for (const std::string& name : op.attribute<std::vector<std::string>>("op_names")) {
    value = op.lower_as(name, value);
  }
  return value;
}

std::string refuse_unknown_steps(const graph::Node& node) {
  for (const std::string& name : node.attribute<std::vector<std::string>>("op_names")) {
    if (rule_for(name) == nullptr) return text("it holds {}, which is not supported", name);
  }
  return "";
}

// x * f(y), but 0 wherever x is.
template <Op kLogarithm>
Expr times_log(const Expr& x, const Expr& y) {
  return select(equal(x, 0.0), x, x * ir::apply(kLogarithm, {y}));
}

// Eigen's is -infinity at 0.
Expr generated_digamma(const Expr& x) { return select(equal(x, 0.0), NAN, ir::apply(Op::kDigamma, {x})); }

// The sum of (q + k)^-s over all k, for s > 1 and q > 0: nine terms, and the rest by Euler and Maclaurin's formula.
Expr hurwitz_sum(const Expr& s, const Expr& q, const std::function<Expr(const Expr&)>& term) {
  constexpr double kTerms = 9;
  constexpr double kBernoulli[] = {1.0 / 6,       -1.0 / 30, 1.0 / 42,      -1.0 / 30,     5.0 / 66,
                                   -691.0 / 2730, 7.0 / 6,   -3617.0 / 510, 43867.0 / 798, -174611.0 / 330};
  const Expr edge = q + kTerms;
  Expr sum = term(edge) * (edge / (s - 1.0) + 0.5);
  Expr correction = term(edge) * s / (2.0 * edge);
  for (double order = 2; const double number : std::span(kBernoulli).first(s.type() == DType::kF32 ? 4 : 10)) {
    sum = sum + number * correction;
    correction = correction * ((s + (order - 1)) * (s + order) / ((order + 1) * (order + 2))) * (1.0 / (edge * edge));
    order += 2;
  }
  for (int k = kTerms - 1; k >= 0; --k) sum = sum + term(q + k);
  return sum;
}

// With no fallback, the sum takes all arguments. For q <= 0 and a whole s, its negative terms are a difference of two
// more such sums.
Expr hurwitz_zeta(const OpContext& op, const Expr& s, const Expr& q, const std::function<Expr(const Expr&)>& term) {
  if (!op.is_standalone()) return hurwitz_sum(s, q, term);
  const Expr is_even = equal(floor(s * 0.5), s * 0.5);
  const Expr fraction = q - floor(q);
  const Expr positive = hurwitz_sum(s, select(q > 0.0, q, fraction), term);
  const Expr mirrored = hurwitz_sum(s, 1.0 - fraction, term) - hurwitz_sum(s, 1.0 - q, term);
  const Expr at_pole = select(is_even, INFINITY, like(q, NAN));
  const Expr between_poles = select(equal(floor(s), s), positive + select(is_even, mirrored, -mirrored), NAN);
  const Expr sum =
      select(q > 0.0, select(q < INFINITY, positive, 0.0), select(equal(fraction, 0.0), at_pole, between_poles));
  return select(s > 1.0, sum, select(equal(s, 1.0), INFINITY, like(q, NAN)));
}

// Elsewhere TensorFlow gives the poles and the NaNs.
Tensor where_positive_and_finite(OpContext& op, const Tensor& result) {
  op.check_ordinary(op.input(1).shape(), [&](const Indices& i) { return op.input(1)(i) > 0.0; });
  check_ordinary_below(op, result, INFINITY);
  return result;
}

Results zeta(OpContext& op) {
  op.check_ordinary(op.input(0).shape(), [&](const Indices& i) { return op.input(0)(i) > 1.0; });
  return where_positive_and_finite(
      op, elementwise(op, op.inputs(), [&](std::span<const Expr> x) {
        return hurwitz_zeta(op, x[0], x[1], [&](const Expr& base) { return ir::apply(Op::kPow, {base, -x[0]}); });
      }));
}

// The gradients of digamma ask for low, fixed orders.
Results polygamma(OpContext& op) {
  constexpr double kMostOrder = 8;
  const Tensor& orders = op.input(0);
  const Expr first = element_count(orders.shape()) == 1 ? orders(Indices(orders.rank())) : Expr();
  const double order = first && first.is_constant() ? first->constant.as_double() : 0;
  if (!(order >= 1 && order <= kMostOrder) || order != std::floor(order)) throw KernelIsBetter();
  return where_positive_and_finite(op, elementwise(op, op.inputs(), [&](std::span<const Expr> x) {
                                     const auto term = [&](const Expr& base) {
                                       Expr power = 1.0 / base;
                                       for (int left = static_cast<int>(order); left > 0; --left)
                                         power = power * (1.0 / base);
                                       return power;
                                     };
                                     return hurwitz_zeta(op, like(x[1], order + 1), x[1], term) *
                                            (std::tgamma(order + 1) * std::pow(-1, order + 1));
                                   }));
}

// The modified Bessel function of order 0 or 1, if scaled times exp(-|x|). Up to a border it is its power series, whose
// terms are all positive, and beyond that its asymptotic series.
template <int kOrder, bool kIsScaled>
Expr bessel_i(const Expr& x) {
  const bool is_single = x.type() == DType::kF32;
  const Expr a = abs(x);
  const auto series = [&](const Expr& t, int terms, const auto& ratio_to_the_term_before) {
    std::vector<double> factors = {1};
    for (int k = 1; k < terms; ++k) factors.push_back(factors.back() * ratio_to_the_term_before(k));
    Expr sum = like(x, factors.back());
    for (int k = terms - 2; k >= 0; --k) sum = ir::apply(Op::kMulAdd, {sum, t, like(x, factors[k])});
    return sum;
  };
  const Expr near = series(a * a * 0x1p-6, is_single ? 17 : 37, [](double k) { return 16 / (k * (k + kOrder)); });
  const Expr far =
      series(1.0 / a, is_single ? 13 : 28, [](double k) { return ((2 * k - 1) * (2 * k - 1) - 4 * kOrder) / (8 * k); });
  const Expr is_near = a < (is_single ? 9.0 : 20.0);
  const Expr scale = exp(kIsScaled ? -a : a);
  const Expr small = kOrder == 0 ? near : near * a * 0.5;
  const Expr large = far * (std::numbers::inv_sqrtpi / std::numbers::sqrt2) / ir::apply(Op::kSqrt, {a});
  const Expr magnitude = kIsScaled ? select(is_near, small * scale, large) : select(is_near, small, large * scale);
  return kOrder == 0 ? magnitude : select(x < 0.0, -magnitude, magnitude);
}

constexpr OpRule kMathOps[] = {
    {"Acos", kPointwise, kFloats, primitive<Op::kAcos>},
    {"Acosh", kPointwise, kFloats, primitive<Op::kAcosh>},
    {"Asin", kPointwise, kFloats, primitive<Op::kAsin>},
    {"Asinh", kPointwise, kFloats, primitive<Op::kAsinh>},
    {"Atan", kPointwise, kFloats, primitive<Op::kAtan>},
    {"Atan2", kPointwise, kFloats, primitive<Op::kAtan2>},
    {"Atanh", kPointwise, kFloats, primitive<Op::kAtanh>},
    {"BesselI0", kNoCategory, {DType::kF32, DType::kF64}, unary<bessel_i<0, false>>},
    {"BesselI0e", kNoCategory, {DType::kF32, DType::kF64}, unary<bessel_i<0, true>>},
    {"BesselI1", kNoCategory, {DType::kF32, DType::kF64}, unary<bessel_i<1, false>>},
    {"BesselI1e", kNoCategory, {DType::kF32, DType::kF64}, unary<bessel_i<1, true>>},
    {"Cos", kPointwise, kFloats, primitive<Op::kCos>},
    {"Cosh", kPointwise, kFloats, primitive<Op::kCosh>},
    {"Digamma", kPointwise, kFloats, eigen_or_generated<primitive<Op::kDigamma>, unary<generated_digamma>>},
    {"Erf", kPointwise, kFloats, primitive<Op::kErf>},
    {"Erfc", kPointwise, kFloats, primitive<Op::kErfc>},
    {"Erfinv", kPointwise, kFloats, primitive<Op::kErfinv>},
    {"Exp", kPointwise, kFloats, primitive<Op::kExp>},
    {"Expm1", kPointwise, kFloats, primitive<Op::kExpm1>},
    {"Lgamma", kPointwise, kFloats, primitive<Op::kLgamma>},
    {"Log", kPointwise, kFloats, primitive<Op::kLog>},
    {"Log1p", kPointwise, kFloats, primitive<Op::kLog1p>},
    {"Ndtri", kPointwise, kFloats, primitive<Op::kNdtri>},
    {.name = "Polygamma",
     .categories = kNoCategory,
     .types = {DType::kF32, DType::kF64},
     .lower = polygamma,
     .may_call_kernel = true,
     .meets_rare_values = always},
    {"Rsqrt", kPointwise, kFloats, primitive<Op::kRsqrt>},
    {"Sigmoid", kPointwise, kFloats, primitive<Op::kSigmoid>},
    {"Sin", kPointwise, kFloats, primitive<Op::kSin>},
    {"Sinh", kPointwise, kFloats, primitive<Op::kSinh>},
    {"Sqrt", kPointwise, kFloats, primitive<Op::kSqrt>},
    {"Tan", kPointwise, kFloats, primitive<Op::kTan>},
    {"Tanh", kPointwise, kFloats, primitive<Op::kTanh>},
    {"Xlog1py", kPointwise, kFloats, binary<times_log<Op::kLog1p>>},
    {"Xlogy", kPointwise, kFloats, binary<times_log<Op::kLog>>},
    with_rare_values({"Zeta", kNoCategory, {DType::kF32, DType::kF64}, zeta}),
    {"_UnaryOpsComposition", kPointwise, kFloats, composition, Work::kData, {}, {}, refuse_unknown_steps},
};

}  // namespace

std::span<const OpRule> math_ops() { return kMathOps; }

}  // namespace xlalite::ops
