// The discrete Fourier transform as a chain of maps, so that a row stays in cache and fuses with its neighbours.
//
// Stockham's stages transform many columns side by side, which is what vectors need. A row of n1 * n2 numbers is taken
// as a matrix: its columns are transformed, then it is transposed and turned by roots of unity, and then its columns
// are transformed again. A length with a large prime factor becomes a convolution of a better length, as Bluestein
// showed.
#pragma once

#include "ops/families/numbers.h"

namespace xlalite::ops {

// The sum of x[n] * exp(-2 pi i k n / length) along an axis. It and all axes after it must have constant sizes.
Numbers fourier_transform(const Numbers& x, int axis);

// The same with the other sign, and with no division by the length.
inline Numbers backward_transform(const Numbers& x, int axis) {
  const auto [im, re] = fourier_transform({x.im, x.re}, axis);
  return {re, im};
}

// For one length of a transform.
bool beats_tensorflow(int64_t length, bool has_other_axes);

// A constant with exp(-2 pi i turns(position) / whole) at each position.
Numbers roots_of_unity(DType type, const Dims& dims, int64_t whole, const std::function<int64_t(const Dims&)>& turns);

// A complex product with fused multiply-adds.
Number rotated(const Number& z, const Number& root);

// A map whose parts are one tensor, so that they share their work. The parts' axis comes before `axis`.
Numbers map_of_both_parts(const Shape& shape, int axis, const std::function<Number(const Indices&)>& body);

}  // namespace xlalite::ops
