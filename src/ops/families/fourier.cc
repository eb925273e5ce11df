// Fourier transforms over the last axes. A real row is transformed as a complex one of half its length.
#include "ops/control/complex.h"
#include "ops/families/fourier_stages.h"

namespace xlalite::ops {
namespace {

// Each length gets a program of its own, so TensorFlow's kernel takes those that change from call to call. The result
// ends with the sizes `last`.
Shape fixed_lengths(OpContext& op, Shape lengths, const Shape& last) {
  const Shape& given = op.input(0).shape();
  const int outer = op.input(0).rank() - static_cast<int>(lengths.size());
  op.require(outer >= 0, "the shape {} has too few axes", given);
  if (ir::is_empty(lengths) || ir::is_empty(tail(given, outer))) throw KernelIsBetter();
  for (Index& length : lengths) {
    if (!op.is_standalone() && (!length.is_constant() || !beats_tensorflow(length.constant_term(), lengths.size() > 1)))
      throw KernelIsBetter{{joined({part(given, 0, outer), last})}};
    length = op.assumptions().pin(length);
  }
  return lengths;
}

// The first input, cut to these last sizes.
Numbers signal_of(OpContext& op, const Shape& sizes) {
  const Numbers x = Numbers::input(op, 0);
  const int outer = x.rank() - static_cast<int>(sizes.size());
  // TensorFlow also takes an empty signal. With no fallback, that counts as zeros.
  const Index has_signal = op.is_standalone() ? op.has_elements(tail(x.shape(), outer)) : 1;
  for (int axis = outer; const Index& size : sizes) {
    const Index& own = x.dim(axis++);
    op.require(op.assume_non_negative((own - size) * (op.is_standalone() ? op.has_elements({own}) : 1)),
               "the shape {} is too small for {}", x.shape(), sizes);
  }
  return x.each([&](const Tensor& one) {
    return ir::map(joined({part(x.shape(), 0, outer), sizes}), [&](const Indices& i) {
      return select(holds(has_signal - 1), load(one, i, holds(has_signal - 1)), 0.0);
    });
  });
}

Shape given_lengths(OpContext& op, int axes) {
  Shape lengths = op.shape(1);
  op.require(std::ssize(lengths) == axes, "the lengths {} are not {}", lengths, axes);
  return lengths;
}

Shape frequencies_of(Shape real_lengths) {
  real_lengths.back() = floor_div(real_lengths.back(), 2) + 1;
  return real_lengths;
}

Numbers over_count(const Numbers& x, const Shape& lengths) {
  const Expr factor = ir::constant(x.re.type(), 1 / static_cast<double>(element_count(lengths).constant_term()));
  return Numbers::map(x.shape(), [&](const Indices& i) { return x(i) * factor; });
}

template <int kAxes, bool kIsInverse>
Results complex_transform(OpContext& op) {
  op.require(op.input(0).rank() >= kAxes, "the shape {} has too few axes", op.input(0).shape());
  const Shape given = tail(op.input(0).shape(), op.input(0).rank() - kAxes);
  const Shape lengths = fixed_lengths(op, given, given);
  Numbers x = signal_of(op, lengths);
  for (int axis = x.rank() - 1; axis >= x.rank() - kAxes; --axis)
    x = (kIsInverse ? backward_transform : fourier_transform)(x, axis);
  return (kIsInverse ? over_count(x, lengths) : x).results();
}

// With z[k] and z[half - k] of the packed row, this gives twice the spectrum, and with those of the spectrum and the
// conjugate root, twice the packed row.
Number untangled(const Number& own, const Number& opposite, const Number& root) {
  return own + conjugate(opposite) + rotated(own - conjugate(opposite), root);
}

// -i * exp(-2 pi i k / length)
Numbers untangling_roots(DType type, int64_t length) {
  return roots_of_unity(type, {length / 2 + 1}, 4 * length, [&](const Dims& k) { return 4 * k[0] + length; });
}

// The first and the last frequency of a real row have no imaginary part.
Number real_at_the_ends(const Number& z, const Index& k, int64_t length) {
  return {z.re, select(holds(k - 1) & holds(length - 1 - 2 * k), z.im, 0.0)};
}

Numbers half_spectrum(const Tensor& x) {
  const int axis = x.rank() - 1;
  const int64_t length = x.dim(axis).constant_term();
  const int64_t half = length / 2;
  const Shape shape = with(x.shape(), axis, half + 1);
  if (length % 2 == 1) {
    const Numbers all = fourier_transform({x, filled(x.shape(), ir::constant(x.type(), 0))}, axis);
    return Numbers::map(shape, [&](const Indices& i) { return real_at_the_ends(all(i), i[axis], length); });
  }
  const Numbers packed = fourier_transform(
      Numbers::map(
          with(shape, axis, half),
          [&](const Indices& i) { return Number{x(with(i, axis, 2 * i[axis])), x(with(i, axis, 2 * i[axis] + 1))}; }),
      axis);
  const Numbers z =
      Numbers::map(packed.shape(), [&](const Indices& i) { return packed(i) * ir::constant(x.type(), 0.5); });
  const Numbers roots = untangling_roots(x.type(), length);
  return Numbers::map(shape, [&](const Indices& i) {
    const auto around = [&](const Index& k) {
      const Expr is_inside = holds(half - 1 - k);
      return choose(is_inside, z.where(is_inside, with(i, axis, k)), z(with(i, axis, 0)));
    };
    return real_at_the_ends(untangled(around(i[axis]), around(half - i[axis]), roots({i[axis]})), i[axis], length);
  });
}

// It is `length` times too large.
Tensor real_rows(const Numbers& spectrum, int64_t length) {
  const int axis = spectrum.rank() - 1;
  const int64_t half = length / 2;
  const Shape shape = with(spectrum.shape(), axis, length);
  const auto at = [&](const Indices& i, const Index& k, const Expr& guard) {
    return real_at_the_ends(spectrum.where(guard, with(i, axis, k)), k, length);
  };
  if (length % 2 == 1) {
    return backward_transform(map_of_both_parts(shape, axis,
                                                [&](const Indices& i) {
                                                  const Expr is_given = holds(half - i[axis]);
                                                  return choose(
                                                      is_given, at(i, i[axis], is_given),
                                                      conjugate(at(i, length - i[axis], holds(i[axis] - half - 1))));
                                                }),
                              axis)
        .re;
  }
  const Numbers roots = untangling_roots(spectrum.re.type(), length);
  const Numbers z = backward_transform(map_of_both_parts(with(shape, axis, half), axis,
                                                         [&](const Indices& i) {
                                                           return untangled(at(i, i[axis], ir::boolean(true)),
                                                                            at(i, half - i[axis], ir::boolean(true)),
                                                                            conjugate(roots({i[axis]})));
                                                         }),
                                       axis);
  return reshaped(interleaved({.tensor = z.re, .imaginary = z.im}), shape);
}

template <int kAxes>
Results real_transform(OpContext& op) {
  const Shape given = given_lengths(op, kAxes);
  Numbers x = half_spectrum(signal_of(op, fixed_lengths(op, given, frequencies_of(given))).re);
  for (int axis = x.rank() - 2; axis >= x.rank() - kAxes; --axis) x = fourier_transform(x, axis);
  return x.results();
}

template <int kAxes>
Results inverse_real_transform(OpContext& op) {
  const Shape given = given_lengths(op, kAxes);
  const Shape lengths = fixed_lengths(op, given, given);
  Numbers x = signal_of(op, frequencies_of(lengths));
  for (int axis = x.rank() - kAxes; axis < x.rank() - 1; ++axis) x = backward_transform(x, axis);
  return over_count({real_rows(x, lengths.back().constant_term())}, lengths).results();
}

// TensorFlow has no kernel for a real and a complex type of two precisions.
std::string refuse_two_precisions(const graph::Node& node) {
  const DType real = part_type(node.attribute<DType>("Tcomplex", DType::kC64));
  return node.attribute<DType>("Treal", real) == real ? "" : "its types differ in precision";
}

constexpr OpRule transform(std::string_view name, Results (*lower)(OpContext&)) {
  return {.name = name,
          .categories = kNoCategory,
          .types = {},  // Only the complex ones.
          .lower = lower,
          .sizes = {1},
          .refusal = refuse_two_precisions,
          .may_call_kernel = true,
          .takes_complex = true};
}

constexpr OpRule kFourierOps[] = {
    transform("FFT", complex_transform<1, false>),   transform("FFT2D", complex_transform<2, false>),
    transform("FFT3D", complex_transform<3, false>), transform("IFFT", complex_transform<1, true>),
    transform("IFFT2D", complex_transform<2, true>), transform("IFFT3D", complex_transform<3, true>),
    transform("IRFFT", inverse_real_transform<1>),   transform("IRFFT2D", inverse_real_transform<2>),
    transform("IRFFT3D", inverse_real_transform<3>), transform("RFFT", real_transform<1>),
    transform("RFFT2D", real_transform<2>),          transform("RFFT3D", real_transform<3>),
};

}  // namespace

std::span<const OpRule> fourier_ops() { return kFourierOps; }

}  // namespace xlalite::ops
