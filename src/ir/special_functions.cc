#include "ir/special_functions.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace xlalite::ir {

using std::numbers::pi;

// Winitzki's estimate has 9 bits, and each step of Halley's method triples them.
double inverse_erf(double y, double rest) {
  if (y == 0) return y;
  if (!(rest > 0)) return rest == 0 ? y * INFINITY : NAN;
  constexpr double kShape = 0.147;
  const bool is_tail = rest < 0.5;
  const double w = is_tail ? -std::log(rest * (2 - rest)) : -std::log1p(-y * y);
  const double middle = 2 / (pi * kShape) - w / 2;
  constexpr double kLastNormal = 26.54;  // Beyond it erfc is denormal, which may count as zero.
  double x = std::min(std::sqrt(std::sqrt(middle * middle + w / kShape) - middle), kLastNormal);
  if (w < 1e-4) x = std::fabs(y) / (2 * std::numbers::inv_sqrtpi);
  for (int step = 0; step < 2; ++step) {
    const double slope = 2 * std::numbers::inv_sqrtpi * std::exp(-x * x);
    if (is_tail) {  // The logarithm of erfc is close to a parabola, however small erfc gets.
      const double beyond = std::erfc(x);
      const double newton = std::log(beyond / rest) * (beyond / slope);
      if (std::isfinite(newton)) x += newton / (1 + newton * (slope / beyond / 2 - x));
    } else {
      const double newton = (std::fabs(y) - std::erf(x)) / slope;
      x += newton / (1 - newton * x);
    }
  }
  return std::copysign(x, y);
}

double log_gamma(double x) {
  int sign = 0;
  return x == 0 ? INFINITY : lgamma_r(x, &sign);  // The library does not count a denormal as zero.
}

double digamma(double x) {
  if (x == 0) return -INFINITY;
  if (x < 0) return x == std::floor(x) ? NAN : digamma(1 - x) - pi / std::tan(pi * (x - std::rint(x)));
  // Steps up to where the asymptotic series is exact enough. Its terms are Bernoulli numbers over their orders.
  constexpr double kTerms[] = {1.0 / 12, -691.0 / 32760, 1.0 / 132, -1.0 / 240, 1.0 / 252, -1.0 / 120, 1.0 / 12};
  double steps = 0;
  while (x < 10) steps += 1 / x++;
  const double power = 1 / (x * x);
  double series = 0;
  for (const double term : kTerms) series = (series + term) * power;
  return std::log(x) - 0.5 / x - series - steps;
}

}  // namespace xlalite::ir
