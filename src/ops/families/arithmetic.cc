// Point-wise arithmetic, which gives TensorFlow's bits.
#include <cmath>
#include <numeric>
#include <ranges>

#include "ir/rewrite.h"
#include "ops/control/totals.h"
#include "ops/families/shared.h"

namespace xlalite::ops {
namespace {

Expr square(const Expr& x) { return x * x; }
Expr squared_difference(const Expr& a, const Expr& b) { return square(a - b); }
Expr reciprocal(const Expr& x) { return 1.0 / x; }
Expr round(const Expr& x) { return is_float(x.type()) ? ir::apply(Op::kRint, {x}) : x; }
Expr remainder(const Expr& a, const Expr& b) { return ir::apply(Op::kRem, {a, b}); }
Expr signs_differ(const Expr& a, const Expr& b) { return not_equal(a < 0.0, b < 0.0); }

Expr sign(const Expr& x) {
  const Expr of_number = cast(x.type(), x > 0.0) - cast(x.type(), x < 0.0);
  return is_float(x.type()) ? select(is_nan(x), x, of_number) : of_number;
}

// These differ from Eigen's in the sign of a zero.
Expr generated_sign(const Expr& x) { return select(equal(x, 0.0), x, sign(x)); }
Expr generated_round(const Expr& x) { return select(equal(round(x), 0.0), 0.0, round(x)); }

// Here -0 is less than 0.
template <Op kWhich>
Expr generated_extreme(const Expr& a, const Expr& b) {
  if (!is_float(a.type())) return ir::apply(kWhich, {a, b});
  const Expr is_negative = bitcast(signed_type(a.type()), a) < 0.0;
  const Expr of_tie = kWhich == Op::kMax ? select(is_negative, b, a) : select(is_negative, a, b);
  return select(equal(a, b), of_tie, ir::apply(kWhich, {a, b}));
}

template <Op kWhich>
Results extreme(OpContext& op) {
  return eigen_or_generated<primitive<kWhich>, binary<generated_extreme<kWhich>>>(op);
}

Expr divide(const Expr& a, const Expr& b) { return a / b; }
Expr div_no_nan(const Expr& a, const Expr& b) { return select(equal(b, 0.0), 0.0, a / b); }
Expr mul_no_nan(const Expr& a, const Expr& b) { return select(equal(b, 0.0), 0.0, a * b); }
Expr xdivy(const Expr& a, const Expr& b) { return select(equal(a, 0.0), a, a / b); }

Expr truncate_div(const Expr& a, const Expr& b) {
  const Expr quotient = a / b;
  if (!is_float(a.type())) return quotient;
  return select(quotient < 0.0, ir::apply(Op::kCeil, {quotient}), ir::apply(Op::kFloor, {quotient}));
}

Expr floor_div(const Expr& a, const Expr& b) {
  if (is_float(a.type())) return ir::apply(Op::kFloor, {a / b});
  return select(signs_differ(a, b) & not_equal(remainder(a, b), 0.0), a / b - 1.0, a / b);
}

Expr floor_mod(const Expr& a, const Expr& b) {
  const Expr rest = remainder(a, b);
  return select(signs_differ(rest, b) & not_equal(rest, 0.0), rest + b, rest);
}

// Floats of one sign are in the order of their bits.
Expr next_after(const Expr& x, const Expr& towards) {
  const DType type = signed_type(x.type());
  const Expr sign_bit = ir::constant(Scalar::lowest(type));
  const Expr own = bitcast(type, x);
  const Expr other = bitcast(type, towards);
  const Expr shrinks = ((own ^ other) < 0.0) | ((own & ~sign_bit) > (other & ~sign_bit));
  const Expr next =
      select(equal(own & ~sign_bit, 0.0), (other & sign_bit) | 1.0, select(shrinks, own - 1.0, own + 1.0));
  return select(is_nan(x) | is_nan(towards), x + towards, select(equal(x, towards), towards, bitcast(x.type(), next)));
}

// An integer divisor of 0 is an error. On a GPU, divisors and exponents are known to be positive
// (bridge/gpu_policy.cc).
template <Expr (*kBody)(const Expr&, const Expr&)>
Results division(OpContext& op) {
  Results quotient = binary<kBody>(op);
  const Tensor& divisor = op.input(1);
  if (is_integer(divisor.type()) && !op.is_for_gpu() && !ir::is_empty(quotient[0].shape())) {
    op.check("a divisor is zero", divisor.shape(), [&](const Indices& i) {
      return not_equal(divisor(i), 0.0) | holds(-op.has_elements(quotient[0].shape()));
    });
  }
  return quotient;
}

Expr integer_power(const Expr& base, const Expr& exponent) {
  Expr result = like(base, 1);
  Expr squared = base;
  for (int bit = 0; bit < bits_of(base.type()) - 1; ++bit, squared = square(squared)) {
    result = select(not_equal((exponent >> bit) & 1.0, 0.0), result * squared, result);
  }
  return result;
}

constexpr int kMostFactors = 4;

// As those of polynomial features are.
bool has_only_small_whole_numbers(const Tensor& exponent) {
  const Tensor known = ir::viewed_by(exponent);
  if (known->kind != ir::TensorKind::kConstant || known->is_splat) return false;
  return std::ranges::all_of(std::views::iota(int64_t{0}, known->literal->size()), [&](int64_t at) {
    const double value = known->literal->at(at).as_double();
    return value >= 0 && value <= kMostFactors && value == std::floor(value);
  });
}

Expr small_power(const Expr& base, const Expr& exponent) {
  Expr result = like(base, 1);
  for (int factors = 1; factors <= kMostFactors; ++factors)
    result = select(equal(exponent, factors), ir::apply(Op::kPow, {base, like(base, factors)}), result);
  return result;
}

Results power(OpContext& op) {
  const Tensor& exponent = op.input(1);
  if (is_float(exponent.type()) && has_only_small_whole_numbers(exponent)) return binary<small_power>(op);
  if (is_float(exponent.type())) return primitive<Op::kPow>(op);
  Results result = binary<integer_power>(op);
  if (!op.is_for_gpu() && !ir::is_empty(result[0].shape()))
    op.check("an exponent is negative", exponent.shape(),
             [&](const Indices& i) { return (exponent(i) >= 0.0) | holds(-op.has_elements(result[0].shape())); });
  return result;
}

// The gradient of a loop adds that of each read to a total. With a whole tensor for each, it would take quadratic time.
// Null unless the sum is such a one.
Tensor sum_in_a_loop(OpContext& op) {
  std::vector<Tensor> terms = op.inputs();
  const auto differs = [&](const Tensor& term) { return term.shape() != terms[0].shape(); };
  const auto is_dense = [&](const Tensor& term) {
    const auto is_this = [&](const Tensor& slice) { return slice == ir::viewed_by(term); };
    return !is_sparse(term) && std::ranges::none_of(op.slices_in_zeros(), is_this);
  };
  const auto total = op.attribute<int64_t>(kTotalInput, -1);
  if (!op.is_in_loop() || total < 0 || !is_dense(terms.at(total)) || std::ranges::any_of(terms, differs)) return {};
  const auto sparse = std::ranges::stable_partition(terms, is_dense);
  if (sparse.empty()) return {};
  return std::accumulate(sparse.begin(), sparse.end(), op.lower_as("AddN", {terms.begin(), sparse.begin()})[0],
                         with_sparse_added);
}

Results add(OpContext& op) {
  const Tensor total = sum_in_a_loop(op);
  return total ? total : primitive<Op::kAdd>(op);
}

// TensorFlow adds the first n % 8 inputs (8 or 9 if that is 0 or 1), and then the sum of each further eight.
Results add_n(OpContext& op) {
  for (const Tensor& input : op.inputs()) op.require_equal(op.input(0).shape(), input.shape(), "the shapes");
  if (const Tensor total = sum_in_a_loop(op)) return total;
  const auto count = static_cast<int>(op.inputs().size());
  Tensor total;
  for (int begin = 0, end = std::min((count + 6) % 8 + 2, count); begin < count; begin = end, end += 8) {
    total = ir::map(op.input(0).shape(), [&](const Indices& i) {
      Expr sum = op.input(begin)(i);
      for (int next = begin + 1; next < end; ++next) sum = sum + op.input(next)(i);
      return total ? total(i) + sum : sum;
    });
  }
  return total;
}

// out[..., c, ...] = value[..., c, ...] + bias[c]
Results bias_add(OpContext& op) {
  const Tensor& value = op.input(0);
  const Tensor& bias = op.input(1);
  op.require(value.rank() >= 2, "the input of shape {} must have rank 2 or more", value.shape());
  const int channel = channel_axis(op, value);
  op.require_equal({value.dim(channel)}, bias.shape(), "the channels and the shape of the bias");
  return ir::map(value.shape(), [&](const Indices& i) { return value(i) + bias({i[channel]}); });
}

constexpr OpRule kArithmeticOps[] = {
    {"Abs", kPointwise, kNumbers, primitive<Op::kAbs>, Work::kSizeMath},
    {"Add", kPointwise, kNumbers, add, Work::kSizeMath},
    {"AddN", kPointwise, kNumbers, add_n, Work::kSizeMath},
    {"AddV2", kPointwise, kNumbers, add, Work::kSizeMath},
    {"BiasAdd", kMisc, kNumbers, bias_add},
    {"Ceil", kPointwise, kFloats, primitive<Op::kCeil>},
    {"Div", kPointwise, kNumbers, division<divide>, Work::kSizeMath},
    {"DivNoNan", kPointwise, kFloats, binary<div_no_nan>},
    {"Floor", kPointwise, kFloats, primitive<Op::kFloor>},
    {"FloorDiv", kPointwise, kNumbers, division<floor_div>, Work::kSizeMath},
    {"FloorMod", kPointwise, kNumbers, division<floor_mod>, Work::kSizeMath},
    {"Inv", kPointwise, kFloats, unary<reciprocal>},
    {"Maximum", kPointwise, kNumbers, extreme<Op::kMax>, Work::kSizeMath},
    {"Minimum", kPointwise, kNumbers, extreme<Op::kMin>, Work::kSizeMath},
    {"Mod", kPointwise, kNumbers, division<remainder>, Work::kSizeMath},
    {"Mul", kPointwise, kNumbers, primitive<Op::kMul>, Work::kSizeMath},
    {"MulNoNan", kPointwise, kFloats, binary<mul_no_nan>},
    {"Neg", kPointwise, kNumbers, primitive<Op::kNeg>, Work::kSizeMath},
    {"NextAfter", kNoCategory, {DType::kF32, DType::kF64}, binary<next_after>},
    {"Pow", kPointwise, kFloats | kSigned, power},
    {"RealDiv", kPointwise, kNumbers, division<divide>},
    {"Reciprocal", kPointwise, kFloats, unary<reciprocal>},
    {"Rint", kPointwise, kFloats, eigen_or_generated<unary<round>, unary<generated_round>>},
    {"Round", kPointwise, kNumbers, eigen_or_generated<unary<round>, unary<generated_round>>},
    {"Sign", kPointwise, kNumbers, eigen_or_generated<unary<sign>, unary<generated_sign>>},
    {"Square", kPointwise, kNumbers, unary<square>, Work::kSizeMath},
    {"SquaredDifference", kPointwise, kNumbers, binary<squared_difference>},
    {"Sub", kPointwise, kNumbers, primitive<Op::kSub>, Work::kSizeMath},
    {"TruncateDiv", kPointwise, kNumbers, division<truncate_div>, Work::kSizeMath},
    {"TruncateMod", kPointwise, kNumbers, division<remainder>, Work::kSizeMath},
    {"Xdivy", kPointwise, kFloats, binary<xdivy>},
};

}  // namespace

std::span<const OpRule> arithmetic_ops() { return kArithmeticOps; }

}  // namespace xlalite::ops
