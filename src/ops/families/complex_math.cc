// Ops on complex numbers, as ops on their parts. Any that is missing here is a host call.
#include <cmath>

#include "ops/control/complex.h"
#include "ops/families/numbers.h"

namespace xlalite::ops {
namespace {

Expr root(const Expr& x) { return ir::apply(Op::kSqrt, {x}); }
Expr angle(const Number& z) { return ir::apply(Op::kAtan2, {z.im, z.re}); }
Expr is_finite_part(const Expr& x) { return abs(x) < INFINITY; }
Number unless_zero(const Number& test, const Number& z) { return choose(is_zero(test), of_kind(z, 0), z); }

Expr with_sign_of(const Expr& sign, const Expr& x) {
  return select(bitcast(signed_type(sign.type()), sign) < 0.0, -x, x);
}

// Where a part is infinite or NaN, these follow the C library, as TensorFlow does.

Number exponential_of(const Number& z) {
  // A result may be finite although its magnitude is not.
  const Expr is_large = z.re > (z.re.type() == DType::kF32 ? 88 : 709);
  const Expr radius = exp(select(is_large, z.re * 0.5, z.re));
  const Number turned =
      Number{ir::apply(Op::kCos, {z.im}), ir::apply(Op::kSin, {z.im})} * radius * select(is_large, radius, 1.0);
  const Expr has_no_angle = ~is_finite_part(z.im) & equal(abs(z.re), INFINITY);
  return {select(has_no_angle, radius, turned.re),
          select(equal(z.im, 0.0), z.im, select(has_no_angle & (z.re < 0.0), 0.0, turned.im))};
}

Number logarithm_of(const Number& z) { return {log(magnitude(z)), angle(z)}; }

// The sine has `first` = sin(re) and `second` = cos(re), and the cosine has cos(re) and -sin(re).
Number circular(const Number& z, const Expr& first, const Expr& second, bool is_sine) {
  const Expr re = select(equal(first, 0.0), first, first * ir::apply(Op::kCosh, {z.im}));
  const Expr im = select(equal(z.im, 0.0) | equal(second, 0.0), with_sign_of(second, with_sign_of(z.im, like(re, 0))),
                         second * ir::apply(Op::kSinh, {z.im}));
  const Expr has_no_angle = ~is_finite_part(z.re) & equal(abs(z.im), INFINITY);
  return is_sine ? Number{re, select(has_no_angle, INFINITY, im)} : Number{select(has_no_angle, INFINITY, re), im};
}

using Operands = std::span<const Number>;

Number times(Operands z) { return z[0] * z[1]; }
Number times_no_nan(Operands z) { return unless_zero(z[1], z[0] * z[1]); }
Number squared(Operands z) { return z[0] * z[0]; }
Number conjugated(Operands z) { return conjugate(z[0]); }
Number over(Operands z) { return z[0] / z[1]; }
// TensorFlow tests the two products of the schoolbook quotient, which may vanish where the numbers do not.
Number over_no_nan(Operands z) {
  return unless_zero(z[1] * conjugate(z[1]), unless_zero(z[0] * conjugate(z[1]), z[0] / z[1]));
}
Number inverse(Operands z) { return of_kind(z[0], 1) / z[0]; }
Number logarithm(Operands z) { return logarithm_of(z[0]); }
Number exponential(Operands z) { return exponential_of(z[0]); }
Number complex_power(Operands z) {
  const Number base = logarithm_of(z[0]);
  const Number exponent = base * z[1];
  // The C library finds the infinity again that a product with both parts NaN has lost.
  const Expr is_lost = ~equal(exponent.re, exponent.re) & ~equal(exponent.im, exponent.im) & equal(z[1].im, 0.0);
  return exponential_of(choose(is_lost, base * z[1].re, exponent));
}
Number sine(Operands z) {
  return circular(z[0], ir::apply(Op::kSin, {z[0].re}), ir::apply(Op::kCos, {z[0].re}), /*is_sine=*/true);
}
Number cosine(Operands z) {
  return circular(z[0], ir::apply(Op::kCos, {z[0].re}), -ir::apply(Op::kSin, {z[0].re}), /*is_sine=*/false);
}

// The larger part comes first, so that nothing cancels.
Number square_root(Operands operands) {
  const auto& [re, im] = operands[0];
  const Expr larger = root(abs(re) * 0.5 + magnitude(operands[0] * like(re, 0.5)));
  const Expr smaller =
      select(equal(abs(im), INFINITY), INFINITY, select(equal(larger, 0.0), 0.0, abs(im) / larger * 0.5));
  const Expr first = select(equal(abs(im), INFINITY), INFINITY, larger);
  return {select(re < 0.0, smaller, first),
          with_sign_of(select(re > -INFINITY, im, im + 0.0), select(re < 0.0, first, smaller))};
}

Number squared_distance(Operands z) {
  const Number difference = z[0] - z[1];
  return conjugate(difference) * difference;
}

Tensor from_parts(OpContext& op, const std::function<Expr(Operands)>& body) {
  const size_t count = op.inputs().size();
  std::vector<Tensor> parts = op.inputs();
  if (count == 2) require_few_runs(op, parts[0].shape(), parts[1].shape());
  for (size_t place = 0; place < count; ++place) parts.push_back(op.imaginary(static_cast<int>(place)));
  return elementwise(op, parts, [&](std::span<const Expr> x) {
    std::vector<Number> operands;
    for (size_t place = 0; place < count; ++place) operands.push_back({x[place], x[count + place]});
    return body(operands);
  });
}

template <Number (*kBody)(Operands)>
Results pointwise(OpContext& op) {
  return {from_parts(op, [](Operands z) { return kBody(z).re; }),
          from_parts(op, [](Operands z) { return kBody(z).im; })};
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
    if (const Tensor imaginary = op.imaginary(place++)) input = imaginary;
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
    {"BatchMatMul", bilinear},
    {"BatchMatMulV2", bilinear},
    {"BiasAdd", by_parts},
    {"BroadcastTo", by_parts},
    {"Cast", complex_cast},
    {"Complex", pair_of_parts},
    {"ComplexAbs", absolute},
    {"ConcatV2", by_parts},
    {"Conj", pointwise<conjugated>},
    {"ConjugateTranspose", adjoint},
    {"Const", complex_literal},
    {"Cos", pointwise<cosine>},
    {"Cumsum", by_parts},
    {"Diag", by_parts},
    {"DiagPart", by_parts},
    {"Div", pointwise<over>},
    {"DivNoNan", pointwise<over_no_nan>},
    {"Einsum", bilinear},
    {"EnsureShape", by_parts},
    {"Equal", comparison<true>},
    {"Exp", pointwise<exponential>},
    {"ExpandDims", by_parts},
    {"ExtractImagePatches", by_parts},
    {"Fill", by_parts},
    {"Gather", by_parts},
    {"GatherNd", by_parts},
    {"GatherV2", by_parts},
    {"Identity", by_parts},
    {"IdentityN", by_parts},
    {"Imag", imaginary_part},
    {"Inv", pointwise<inverse>},
    {"Log", pointwise<logarithm>},
    {"MatMul", bilinear},
    {"MatrixBandPart", by_parts},
    {"MatrixDiag", by_parts},
    {"MatrixDiagPart", by_parts},
    {"MatrixDiagPartV3", by_parts},
    {"MatrixDiagV3", by_parts},
    {"MatrixSetDiag", by_parts},
    {"MatrixSetDiagV3", by_parts},
    {"Mean", complex_mean},
    {"MirrorPad", by_parts},
    {"Mul", pointwise<times>},
    {"MulNoNan", pointwise<times_no_nan>},
    {"Neg", by_parts},
    {"NotEqual", comparison<false>},
    {"OnesLike", with_no_imaginary_part},
    {"Pack", by_parts},
    {"Pad", by_parts},
    {"PadV2", by_parts},
    {"PlaceholderWithDefault", by_parts},
    {"Pow", pointwise<complex_power>},
    {"Rank", on_real_parts},
    {"Real", real_part},
    {"RealDiv", pointwise<over>},
    {"Reciprocal", pointwise<inverse>},
    {"Reshape", by_parts},
    {"ReverseV2", by_parts},
    {"Roll", by_parts},
    {"ScatterNd", by_parts},
    {"SegmentSum", by_parts},
    {"Select", by_parts},
    {"SelectV2", by_parts},
    {"Shape", on_real_parts},
    {"ShapeN", on_real_parts},
    {"Sin", pointwise<sine>},
    {"Size", on_real_parts},
    {"Slice", by_parts},
    {"Snapshot", by_parts},
    {"Split", by_parts},
    {"SplitV", by_parts},
    {"Sqrt", pointwise<square_root>},
    {"Square", pointwise<squared>},
    {"SquaredDifference", pointwise<squared_distance>},
    {"Squeeze", by_parts},
    {"StopGradient", by_parts},
    {"StridedSlice", by_parts},
    {"StridedSliceGrad", by_parts},
    {"Sub", by_parts},
    {"Sum", by_parts},
    {"TensorScatterAdd", by_parts},
    {"TensorScatterSub", by_parts},
    {"TensorScatterUpdate", by_parts},
    {"Tile", by_parts},
    {"Transpose", by_parts},
    {"Unpack", by_parts},
    {"UnsortedSegmentSum", by_parts},
    {"ZerosLike", by_parts},
};

}  // namespace

std::span<const OpRule> complex_ops() { return kComplexOps; }
std::span<const ComplexRule> complex_rules() { return kComplexRules; }

}  // namespace xlalite::ops
