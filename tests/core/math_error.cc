#include "math_error.h"

#include <cmath>
#include <limits>

namespace xlalite::harness {
namespace {

template <typename Float>
using Exact = std::conditional_t<std::is_same_v<Float, float>, double, long double>;

template <typename Float>
double units_off(Float actual, Exact<Float> exact) {
  constexpr Exact<Float> kLeast = std::numeric_limits<Float>::min();
  const auto rounded = static_cast<Float>(exact);
  if (std::isnan(exact) || std::isnan(actual)) return std::isnan(exact) == std::isnan(actual) ? 0 : INFINITY;
  if (std::signbit(exact) != std::signbit(actual)) return INFINITY;
  if (rounded == actual) return 0;
  if (std::isinf(rounded) || std::isinf(actual)) return INFINITY;
  // Zero stands for all that is denormal, so it is as far from the result as the largest of those.
  const Exact<Float> magnitude = actual == 0 ? std::min(kLeast, std::fabs(exact)) : std::fabs(actual);
  const int exponent = std::ilogb(std::max(std::fabs(exact), kLeast));
  const Exact<Float> distance = std::fabs(magnitude - std::fabs(exact)) / std::numeric_limits<Float>::epsilon();
  return static_cast<double>(distance * std::ldexp(1.0, -exponent));
}

template <typename Float>
std::pair<double, double> worst_of(ir::Op op, const Literal& inputs, const Literal& outputs) {
  const auto* x = reinterpret_cast<const Float*>(inputs.bytes().data());
  const auto* y = reinterpret_cast<const Float*>(outputs.bytes().data());
  std::pair<double, double> worst;
  for (int64_t i = 0, count = inputs.size(); i < count; ++i) {
    const double flushed = std::fpclassify(x[i]) == FP_SUBNORMAL ? std::copysign(0.0, x[i]) : x[i];
    const Float result = std::fpclassify(y[i]) == FP_SUBNORMAL ? std::copysign(Float{0}, y[i]) : y[i];
    // The library's erfc is itself several units off in the precision that it is asked for.
    const Exact<Float> exact =
        op == ir::Op::kErfc ? std::erfc(Exact<Float>{flushed}) : ir::compute_float(op, flushed, 0, 0);
    // Between the negative roots of lgamma, two logarithms cancel. The error is then in units of theirs.
    const bool cancels = op == ir::Op::kLgamma && sizeof(Float) == 8 && flushed < 0 && std::isfinite(exact);
    const double error =
        cancels ? static_cast<double>(std::fabs(result - exact) /
                                      (std::fabs(exact) + 2 * std::fabs(std::lgamma(-flushed)) + 1) / 0x1p-53)
                : units_off(result, exact);
    if (error > worst.first) worst = {error, x[i]};
  }
  return worst;
}

}  // namespace

MathError::MathError(ir::Op op, DType type, const cpu::Target& target)
    : op_(op),
      graph_(ir::parse(text("x = input {}[n]  y = map [i < n] {}(x[i])", type, op)).graph),
      executable_(backend_for(target).compile(graph_)) {}

void MathError::measure(const Literal& inputs) {
  const Literal outputs = run(executable_, graph_, inputs.dims(), std::span(&inputs, 1), 1).outputs[0];
  const auto [error, input] = (inputs.type() == DType::kF32 ? worst_of<float> : worst_of<double>)(op_, inputs, outputs);
  if (error <= worst_) return;
  worst_ = error;
  worst_input_ = input;
}

}  // namespace xlalite::harness
