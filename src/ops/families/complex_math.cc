// Ops on complex numbers, as ops on their parts. Any that is missing here is a host call.
#include <cmath>

#include "ops/core/complex.h"
#include "ops/core/helpers.h"

namespace xlalite::ops {
namespace {

struct Complex {
  Expr re;
  Expr im;
};

Complex operator*(const Complex& a, const Complex& b) { return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}; }
Complex conjugate(const Complex& z) { return {z.re, -z.im}; }
Expr is_zero(const Complex& z) { return equal(z.re, 0.0) & equal(z.im, 0.0); }
Expr root(const Expr& x) { return ir::apply(Op::kSqrt, {x}); }
Expr angle(const Complex& z) { return ir::apply(Op::kAtan2, {z.im, z.re}); }

// A power of two brings the parts to where their squares neither overflow nor vanish.
Expr magnitude(const Complex& z) {
  const double edge = z.re.type() == DType::kF32 ? 0x1p50 : 0x1p500;
  const double shift = z.re.type() == DType::kF32 ? 0x1p80 : 0x1p600;
  const Expr larger = max(abs(z.re), abs(z.im));
  const auto factor = [&](double if_large) {
    return select(larger > edge, if_large, select(larger < 1 / edge, 1 / if_large, like(larger, 1)));
  };
  const Expr re = z.re * factor(1 / shift);
  const Expr im = z.im * factor(1 / shift);
  return select(equal(abs(z.re), INFINITY) | equal(abs(z.im), INFINITY), INFINITY,
                root(re * re + im * im) * factor(shift));
}

Complex quotient(const Complex& a, const Complex& b) {
  const Expr larger = max(abs(b.re), abs(b.im));
  const Complex unit{b.re / larger, b.im / larger};
  const Complex top = a * conjugate(unit);
  const Expr bottom = unit.re * unit.re + unit.im * unit.im;
  return {top.re / bottom / larger, top.im / bottom / larger};
}

Complex unless_zero(const Complex& test, const Complex& z) {
  return {select(is_zero(test), 0.0, z.re), select(is_zero(test), 0.0, z.im)};
}

using Operands = std::span<const Complex>;

Complex times(Operands z) { return z[0] * z[1]; }
Complex times_no_nan(Operands z) { return unless_zero(z[1], z[0] * z[1]); }
Complex squared(Operands z) { return z[0] * z[0]; }
Complex conjugated(Operands z) { return conjugate(z[0]); }
Complex over(Operands z) { return quotient(z[0], z[1]); }
Complex inverse(Operands z) { return quotient({like(z[0].re, 1), like(z[0].re, 0)}, z[0]); }
Complex logarithm(Operands z) { return {log(magnitude(z[0])), angle(z[0])}; }

Complex exponential(Operands z) {
  const Expr radius = exp(z[0].re);
  return {radius * ir::apply(Op::kCos, {z[0].im}), radius * ir::apply(Op::kSin, {z[0].im})};
}

Complex squared_distance(Operands z) {
  const Complex difference{z[0].re - z[1].re, z[0].im - z[1].im};
  return conjugate(difference) * difference;
}

Tensor from_parts(OpContext& op, const std::function<Expr(Operands)>& body) {
  const size_t count = op.inputs().size();
  std::vector<Tensor> parts = op.inputs();
  if (count == 2) require_few_runs(op, parts[0].shape(), parts[1].shape());
  for (size_t place = 0; place < count; ++place) parts.push_back(op.imaginary(static_cast<int>(place)));
  return elementwise(op, parts, [&](std::span<const Expr> x) {
    std::vector<Complex> operands;
    for (size_t place = 0; place < count; ++place) operands.push_back({x[place], x[count + place]});
    return body(operands);
  });
}

template <Complex (*kBody)(Operands)>
Results pointwise(OpContext& op) {
  return {from_parts(op, [](Operands z) { return kBody(z).re; }),
          from_parts(op, [](Operands z) { return kBody(z).im; })};
}

// Which parts are infinite and which are NaN depends on the formula, so TensorFlow gives those results.
template <Complex (*kBody)(Operands)>
Results where_finite(OpContext& op) {
  Results z = pointwise<kBody>(op);
  op.check(kOnlyTensorFlowKnows, z[0].shape(),
           [&](const Indices& i) { return (abs(z[0](i)) < INFINITY) & (abs(z[1](i)) < INFINITY); });
  return z;
}

Results absolute(OpContext& op) {
  return from_parts(op, [](Operands z) { return magnitude(z[0]); });
}

Results argument(OpContext& op) {
  return from_parts(op, [](Operands z) { return angle(z[0]); });
}

template <bool kIsEqual>
Results comparison(OpContext& op) {
  const auto compared = [&](const Tensor& a, const Tensor& b) { return op.lower_as(op.node().op, {a, b})[0]; };
  return op.lower_as(kIsEqual ? "LogicalAnd" : "LogicalOr",
                     {compared(op.input(0), op.input(1)), compared(op.imaginary(0), op.imaginary(1))});
}

Tensor negated(const Tensor& x) {
  return ir::map(x.shape(), [&](const Indices& i) { return -x(i); });
}

Results real_part(OpContext& op) { return op.input(0); }
Results imaginary_part(OpContext& op) { return op.imaginary(0); }

Results pair_of_parts(OpContext& op) {
  return {elementwise(op, op.inputs(), [](std::span<const Expr> x) { return x[0]; }),
          elementwise(op, op.inputs(), [](std::span<const Expr> x) { return x[1]; })};
}

Results complex_literal(OpContext& op) {
  const Tensor pairs = ir::constant(op.attribute<Literal>("value"));
  op.require(pairs.rank() > 0 && pairs.shape().back() == 2, "its value is no pairs of parts");
  const Value z = value_in(pairs, complex_type(pairs.type()));
  return {z.tensor, z.imaginary};
}

Results on_real_parts(OpContext& op) { return op.lower_as(op.node().op, op.inputs()); }

// For an op that is linear over the real numbers in all its complex inputs together.
Results by_parts_as(OpContext& op, std::string_view name) {
  std::vector<Tensor> inputs = op.inputs();
  for (int place = 0; Tensor & input : inputs) {
    if (const Tensor& imaginary = op.imaginary(place++)) input = imaginary;
  }
  const Results imaginaries = op.lower_as(name, inputs);
  Results results;
  for (size_t output = 0; const Tensor& real : op.lower_as(name, op.inputs())) {
    results.push_back(real);
    if (is_complex(op.node().outputs.at(output).type)) results.push_back(imaginaries[output]);
    ++output;
  }
  return results;
}

Results by_parts(OpContext& op) { return by_parts_as(op, op.node().op); }

// TensorFlow's mean of no complex numbers is 0.
Results complex_mean(OpContext& op) { return by_parts_as(op, ir::is_empty(op.input(0).shape()) ? "Sum" : "Mean"); }

Results with_no_imaginary_part(OpContext& op) {
  const Tensor real = on_real_parts(op)[0];
  return {real, filled(real.shape(), ir::constant(real.type(), 0))};
}

Results complex_cast(OpContext& op) {
  if (!is_complex(op.node().outputs.at(0).type)) return on_real_parts(op);
  return op.imaginary(0) ? by_parts(op) : with_no_imaginary_part(op);
}

Results adjoint(OpContext& op) {
  const Results z = by_parts(op);
  return {z[0], negated(z[1])};
}

// Four real products.
Results bilinear(OpContext& op) {
  if (op.inputs().size() == 1) return by_parts(op);
  const auto imaginary = [&](int place, const char* is_adjoint) {
    return op.attribute<bool>(is_adjoint, false) ? negated(op.imaginary(place)) : op.imaginary(place);
  };
  const auto product = [&](const Tensor& a, const Tensor& b) { return op.lower_as(op.node().op, {a, b})[0]; };
  const Tensor& a = op.input(0);
  const Tensor b = imaginary(0, "adj_x");
  const Tensor& c = op.input(1);
  const Tensor d = imaginary(1, "adj_y");
  return {op.lower_as("Sub", {product(a, c), product(b, d)})[0],
          op.lower_as("AddV2", {product(a, d), product(b, c)})[0]};
}

// These have no form for real numbers alone.
constexpr OpRule kComplexOps[] = {
    {"Angle", kNoCategory, kFloats}, {"Complex", kNoCategory, kFloats}, {"ComplexAbs", kNoCategory, kFloats},
    {"Conj", kNoCategory, kFloats},  {"Imag", kNoCategory, kFloats},    {"Real", kNoCategory, kFloats},
};

constexpr ComplexRule kComplexRules[] = {
    {"Add", by_parts},
    {"AddN", by_parts},
    {"AddV2", by_parts},
    {"Angle", argument},
    {"BatchMatMulV2", bilinear},
    {"BroadcastTo", by_parts},
    {"Cast", complex_cast},
    {"Complex", pair_of_parts},
    {"ComplexAbs", absolute},
    {"ConcatV2", by_parts},
    {"Conj", pointwise<conjugated>},
    {"ConjugateTranspose", adjoint},
    {"Const", complex_literal},
    {"Cumsum", by_parts},
    {"DiagPart", by_parts},
    {"Einsum", bilinear},
    {"EnsureShape", by_parts},
    {"Equal", comparison<true>},
    {"Exp", where_finite<exponential>},
    {"ExpandDims", by_parts},
    {"Fill", by_parts},
    {"GatherNd", by_parts},
    {"GatherV2", by_parts},
    {"Identity", by_parts},
    {"IdentityN", by_parts},
    {"Imag", imaginary_part},
    {"Log", where_finite<logarithm>},
    {"MatMul", bilinear},
    {"MatrixBandPart", by_parts},
    {"MatrixDiagPartV3", by_parts},
    {"MatrixDiagV3", by_parts},
    {"MatrixSetDiagV3", by_parts},
    {"Mean", complex_mean},
    {"Mul", pointwise<times>},
    {"MulNoNan", pointwise<times_no_nan>},
    {"Neg", by_parts},
    {"NotEqual", comparison<false>},
    {"OnesLike", with_no_imaginary_part},
    {"Pack", by_parts},
    {"Pad", by_parts},
    {"PadV2", by_parts},
    {"PlaceholderWithDefault", by_parts},
    {"Rank", on_real_parts},
    {"Real", real_part},
    {"RealDiv", where_finite<over>},
    {"Reciprocal", where_finite<inverse>},
    {"Reshape", by_parts},
    {"ReverseV2", by_parts},
    {"Roll", by_parts},
    {"Select", by_parts},
    {"SelectV2", by_parts},
    {"Shape", on_real_parts},
    {"ShapeN", on_real_parts},
    {"Size", on_real_parts},
    {"Slice", by_parts},
    {"Snapshot", by_parts},
    {"Split", by_parts},
    {"SplitV", by_parts},
    {"Square", pointwise<squared>},
    {"SquaredDifference", pointwise<squared_distance>},
    {"Squeeze", by_parts},
    {"StopGradient", by_parts},
    {"StridedSlice", by_parts},
    {"StridedSliceGrad", by_parts},
    {"Sub", by_parts},
    {"Sum", by_parts},
    {"Tile", by_parts},
    {"Transpose", by_parts},
    {"Unpack", by_parts},
    {"ZerosLike", by_parts},
};

}  // namespace

std::span<const OpRule> complex_ops() { return kComplexOps; }
std::span<const ComplexRule> complex_rules() { return kComplexRules; }

}  // namespace xlalite::ops
