// The reference values of the math functions that the C++ library lacks.
#pragma once

namespace xlalite::ir {

// The x with erf(x) = y. `rest` is 1 - |y|, which the caller may know more exactly.
double inverse_erf(double y, double rest);
// Unlike std::lgamma, it writes no global.
double log_gamma(double x);
// As in TensorFlow, the pole at 0 is -inf, and the others are NaN.
double digamma(double x);

}  // namespace xlalite::ir
