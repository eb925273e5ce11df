#include "ops/families/fourier_stages.h"

#include <cmath>
#include <complex>
#include <numbers>
#include <numeric>

#include "base/checkpoint.h"

namespace xlalite::ops {
namespace {

using Known = std::complex<double>;

constexpr int64_t kLargestButterfly = 8;  // Its two parts are as many values as the scheduler unrolls.
// Up to this prime, a product with the matrix of the transform is faster than Bluestein's method.
constexpr int64_t kLargestDenseFactor = 127;
constexpr int64_t kLongestDenseRow = 24;  // A shorter row leaves most lanes of a butterfly idle.
constexpr int64_t kVectorColumns = 16;
constexpr int64_t kCachedBytes = 64 << 10;  // Of each stage.

// The angle is first brought near 0 in whole numbers, so each part is right to its last digit.
Known root_of_unity(int64_t turns, int64_t whole) {
  turns %= whole;
  const int64_t quarters = (8 * turns + whole) / (2 * whole);
  const double angle =
      std::numbers::pi / 2 * static_cast<double>(4 * turns - quarters * whole) / static_cast<double>(whole);
  Known root(std::cos(angle), -std::sin(angle));
  for (int64_t left = quarters; left > 0; --left) root = {root.imag(), -root.real()};
  return root;
}

Tensor table_of(DType type, const Dims& dims, const std::function<double(const Dims&)>& element) {
  Literal table(type, dims);
  Dims position(dims.size());
  for (int64_t at = 0; at < table.size(); ++at, next_position(position, dims)) {
    checkpoint();
    table.set(at, Scalar::from_double(type, element(position)));
  }
  return ir::constant(std::move(table));
}

Numbers complex_table(DType type, const Dims& dims, const std::function<Known(const Dims&)>& element) {
  return {table_of(type, dims, [&](const Dims& at) { return element(at).real(); }),
          table_of(type, dims, [&](const Dims& at) { return element(at).imag(); })};
}

// The lengths of the stages. Eights come first, and a last 2 joins an 8 as two fours.
Dims radices_of(int64_t length) {
  const int twos = std::countr_zero(static_cast<uint64_t>(length));
  const int fours = twos == 1 ? 0 : twos % 3 == 1 ? 2 : twos % 3 / 2;
  Dims radices((twos - 2 * fours) / 3, kLargestButterfly);
  radices.insert(radices.end(), fours, 4);
  int64_t rest = length >> twos;
  if (twos == 1) radices.push_back(rest % 3 == 0 ? (rest /= 3, 6) : 2);
  for (int64_t prime = 3; prime * prime <= rest; prime += 2) {
    for (; rest % prime == 0; rest /= prime) radices.push_back(prime);
  }
  if (rest > 1) radices.push_back(rest);
  return radices;
}

Expr fused(const Expr& a, const Expr& b, const Expr& c) { return ir::apply(Op::kMulAdd, {a, b, c}); }

// The transform of a few numbers, as expressions.
std::vector<Number> butterfly(const std::vector<Number>& x) {
  const auto count = std::ssize(x);
  std::vector<Number> y(count, x[0]);
  const auto times = [](const Number& z, double factor, const Number& sum) {
    return Number{fused(z.re, like(z.re, factor), sum.re), fused(z.im, like(z.re, factor), sum.im)};
  };
  if (count % 2 == 0) {
    std::vector<Number> halves[2];
    for (int64_t at = 0; at < count; ++at) halves[at % 2].push_back(x[at]);
    const std::vector<Number> even = butterfly(halves[0]);
    const std::vector<Number> odd = butterfly(halves[1]);
    for (int64_t k = 0; k < count / 2; ++k) {
      const Known root = root_of_unity(k, count);
      const auto& [re, im] = odd[k];
      if (4 * k == count) {
        y[k] = {even[k].re + im, even[k].im - re};
        y[k + count / 2] = {even[k].re - im, even[k].im + re};
        continue;
      }
      const Number turned = k == 0 ? odd[k] : rotated(odd[k], {like(re, root.real()), like(re, root.imag())});
      y[k] = even[k] + turned;
      y[k + count / 2] = even[k] - turned;
    }
    return y;
  }
  // Opposite inputs share their cosines, and opposite outputs their two sums.
  for (int64_t k = 1; 2 * k < count; ++k) {
    y[0] = y[0] + (x[k] + x[count - k]);
    Number cosines = x[0];
    Number sines = (x[1] - x[count - 1]) * like(x[0].re, root_of_unity(k, count).imag());
    for (int64_t j = 1; 2 * j < count; ++j) {
      const Known root = root_of_unity(j * k, count);
      cosines = times(x[j] + x[count - j], root.real(), cosines);
      if (j > 1) sines = times(x[j] - x[count - j], root.imag(), sines);
    }
    y[k] = {cosines.re - sines.im, cosines.im + sines.re};
    y[count - k] = {cosines.re + sines.im, cosines.im - sines.re};
  }
  return y;
}

Tensor stacked_parts(const Shape& shape, int axis, const std::function<Number(const Indices&)>& body) {
  return ir::map(inserted(shape, axis, 2), [&](const Indices& i) {
    const Number z = body(erased(i, axis));
    return select(holds(i[axis] - 1), z.im, z.re);
  });
}

Numbers parts_of(const Tensor& stacked, int axis) {
  return Numbers::map(erased(stacked.shape(), axis), [&](const Indices& i) {
    return Number{stacked(inserted(i, axis, 0)), stacked(inserted(i, axis, 1))};
  });
}

// The transform along one axis, as a product with its matrix.
Numbers dense_transform(const Numbers& x, int axis) {
  const int64_t length = x.dim(axis).constant_term();
  const Tensor matrix = table_of(x.re.type(), {2, length, 2, length}, [&](const Dims& at) {
    const Known root = root_of_unity(at[1] * at[3], length);
    return at[0] == at[2] ? root.real() : at[0] == 0 ? root.imag() : -root.imag();
  });
  const Tensor stacked = stacked_parts(x.shape(), axis, x);
  // One long sum would round more than a chain of stages does.
  constexpr int64_t kMostTerms = 12;
  const int64_t pieces = (length + kMostTerms - 1) / kMostTerms;
  return parts_of(ir::map(stacked.shape(),
                          [&](const Indices& at) {
                            Expr total;
                            for (int64_t piece = 0; piece < pieces; ++piece) {
                              const int64_t first = piece * length / pieces;
                              const Tensor sum = ir::reduce(
                                  Op::kAdd, stacked.shape(), {2, (piece + 1) * length / pieces - first},
                                  [&](const Indices& i, const Indices& k) {
                                    return ir::apply(Op::kTerm,
                                                     {stacked(with(with(i, axis, k[0]), axis + 1, first + k[1])),
                                                      matrix({k[0], first + k[1], i[axis], i[axis + 1]})});
                                  });
                              total = total ? total + sum(at) : sum(at);
                            }
                            return total;
                          }),
                  axis);
}

// Takes [outer..., radix, rest, inner...] to [outer..., rest, radix, inner...]: each stage transforms the highest digit
// of the place, which becomes the highest digit of the frequency so far.
Numbers stage(const Numbers& x, int axis) {
  const int64_t radix = x.dim(axis).constant_term();
  const int64_t rest = x.dim(axis + 1).constant_term();
  const auto swapped = [&](Indices items) {
    std::swap(items[axis], items[axis + 1]);
    return items;
  };
  const Numbers roots =
      roots_of_unity(x.re.type(), {rest, radix}, rest * radix, [](const Dims& at) { return at[0] * at[1]; });
  if (radix > kLargestButterfly) {
    const Numbers y = dense_transform(x, axis);
    return map_of_both_parts(swapped(x.shape()), axis + 1, [&](const Indices& i) {
      return rest == 1 ? y(swapped(i)) : rotated(y(swapped(i)), roots({i[axis], i[axis + 1]}));
    });
  }
  return map_of_both_parts(swapped(x.shape()), axis + 1, [&](const Indices& i) {
    std::vector<Number> inputs;
    for (int64_t j = 0; j < radix; ++j) inputs.push_back(x(with(swapped(i), axis, j)));
    const std::vector<Number> outputs = butterfly(inputs);
    Number chosen = outputs[0];
    for (int64_t k = 1; k < radix; ++k)
      chosen =
          choose(holds(i[axis + 1] - k), rest == 1 ? outputs[k] : rotated(outputs[k], roots({i[axis], k})), chosen);
    return chosen;
  });
}

Numbers in_shape(const Numbers& x, const Shape& shape) {
  return x.each([&](const Tensor& part) { return reshaped(part, shape); });
}

// Of [outer..., length, columns].
Numbers transform_columns(const Numbers& x) {
  const int axis = x.rank() - 2;
  const Shape outer = part(x.shape(), 0, axis);
  Numbers y = x;
  int64_t rest = x.dim(axis).constant_term();
  for (const int64_t radix : radices_of(rest)) {
    rest /= radix;
    y = stage(in_shape(y, joined({outer, {radix, rest}, tail(y.shape(), axis + 1)})), axis);
  }
  return in_shape(y, x.shape());
}

// How many columns go through all stages together. The others wait, so that these stay in the cache.
int64_t columns_of_a_block(DType type, int64_t length, int64_t columns) {
  const int64_t most = std::max(kCachedBytes / (2 * size_of(type) * length), kVectorColumns);
  for (const int64_t step : {kVectorColumns, int64_t{1}}) {
    for (int64_t block = most / step * step; block >= kVectorColumns / 2 && columns > most; block -= step) {
      if (columns % block == 0) return block;
    }
  }
  return columns;
}

// Transforms the columns of the matrices [outer..., length, columns] whose elements `element` gives. Its work is
// stored, if it `does_work`.
Numbers transform_in_blocks(DType type, const Shape& shape, bool does_work,
                            const std::function<Number(const Indices&)>& element) {
  const int axis = static_cast<int>(shape.size()) - 2;
  const int64_t columns = shape.back().constant_term();
  const int64_t block = columns_of_a_block(type, shape[axis].constant_term(), columns);
  const Shape blocks = joined({part(shape, 0, axis), {columns / block, shape[axis], block}});
  const auto in_block = [&](const Indices& i) {
    return element(joined({part(i, 0, axis), {i[axis + 1], i[axis] * block + i.back()}}));
  };
  const Numbers y =
      transform_columns(does_work ? map_of_both_parts(blocks, axis + 1, in_block) : Numbers::map(blocks, in_block));
  return Numbers::map(shape, [&](const Indices& i) {
    return y(joined({part(i, 0, axis), {floor_div(i.back(), block), i[axis], floor_mod(i.back(), block)}}));
  });
}

// The rows of the matrix that a row is taken as. Both sides should fill whole vectors, and be of about one size.
int64_t rows_for(int64_t length) {
  const auto cost = [&](int64_t rows) {
    const auto of_pass = [](int64_t own, int64_t columns) {
      const int64_t vectors = (columns + kVectorColumns - 1) / kVectorColumns;
      const auto filled = static_cast<double>(columns) / static_cast<double>(vectors);
      return static_cast<double>(radices_of(own).size() + 1) / filled;
    };
    constexpr double kForBalance = 1e-3;
    return of_pass(rows, length / rows) + of_pass(length / rows, rows) +
           kForBalance * std::abs(std::log(static_cast<double>(rows * rows) / static_cast<double>(length)));
  };
  int64_t best = length;
  for (int64_t rows = 2; rows * rows <= length; ++rows) {
    const bool is_balanced = length / rows <= 16 * rows;
    if (length % rows == 0 && (best == length || !is_balanced || length / best > 16 * best || cost(rows) < cost(best)))
      best = rows;
  }
  return best;
}

Numbers bluestein_transform(const Numbers& x, int axis);

Numbers transform_rows(const Numbers& x) {
  const int axis = x.rank() - 1;
  const int64_t length = x.dim(axis).constant_term();
  const int64_t rows = rows_for(length);
  if (length <= kLongestDenseRow || rows == length) return dense_transform(x, axis);
  const int64_t columns = length / rows;
  // The dense stage of a large prime would have too few columns.
  if (rows < kVectorColumns / 2 && columns > kLongestDenseRow && radices_of(columns).size() == 1)
    return length <= kLargestDenseFactor ? dense_transform(x, axis) : bluestein_transform(x, axis);
  const DType type = x.re.type();
  const Shape outer = erased(x.shape(), axis);
  const Numbers first = transform_in_blocks(type, joined({outer, {rows, columns}}), /*does_work=*/false,
                                            in_shape(x, joined({outer, {rows, columns}})));
  const Numbers roots = roots_of_unity(type, {columns, rows}, length, [](const Dims& at) { return at[0] * at[1]; });
  const Numbers second =
      transform_in_blocks(type, joined({outer, {columns, rows}}), /*does_work=*/true, [&](const Indices& i) {
        return rotated(first(joined({part(i, 0, axis), {i.back(), i[axis]}})), roots(tail(i, axis)));
      });
  return in_shape(second, x.shape());
}

// The same transform in the compiler itself. `x` has every step-th of the numbers that `roots` is for.
std::vector<Known> known_transform(std::span<const Known> x, size_t step, const std::vector<Known>& roots) {
  const size_t length = roots.size() / step;
  if (length == 1) return {x[0]};
  checkpoint();
  size_t radix = 2;
  while (length % radix != 0) ++radix;
  std::vector<Known> y(length);
  for (size_t j = 0; j < radix; ++j) {
    const std::vector<Known> own = known_transform(x.subspan(j * step), step * radix, roots);
    for (size_t k = 0; k < length; ++k) y[k] += own[k % own.size()] * roots[j * k % length * step];
  }
  return y;
}

// k * n = (k^2 + n^2 - (k - n)^2) / 2, which makes the transform a convolution with a chirp.
Numbers bluestein_transform(const Numbers& x, int axis) {
  const int64_t length = x.dim(axis).constant_term();
  int64_t padded = INT64_MAX;
  for (int64_t size : {1, 3, 5, 7}) {
    while (size < 2 * length - 1) size *= 2;
    if (size % (kVectorColumns * kVectorColumns) == 0 || std::has_single_bit(static_cast<uint64_t>(size)))
      padded = std::min(padded, size);
  }
  std::vector<Known> roots(padded);
  std::vector<Known> kernel(padded);
  for (int64_t n = 0; n < padded; ++n) roots[n] = root_of_unity(n, padded);
  for (int64_t n = 0; n < length; ++n)
    kernel[n] = kernel[(padded - n) % padded] = std::conj(root_of_unity(n * n, 2 * length));
  kernel = known_transform(kernel, 1, roots);
  const DType type = x.re.type();
  const Numbers filter =
      complex_table(type, {padded}, [&](const Dims& at) { return kernel[at[0]] / static_cast<double>(padded); });
  const Numbers chirp = roots_of_unity(type, {length}, 2 * length, [](const Dims& at) { return at[0] * at[0]; });

  const Shape shape = with(x.shape(), axis, padded);
  const Numbers spectrum = fourier_transform(
      map_of_both_parts(shape, axis,
                        [&](const Indices& i) {
                          const Expr is_given = holds(length - 1 - i[axis]);
                          const Number z = rotated(x.where(is_given, i), chirp.where(is_given, {i[axis]}));
                          return choose(is_given, z, of_kind(z, 0));
                        }),
      axis);
  const Numbers y = backward_transform(
      map_of_both_parts(shape, axis, [&](const Indices& i) { return rotated(spectrum(i), filter({i[axis]})); }), axis);
  return Numbers::map(x.shape(), [&](const Indices& i) { return rotated(y(i), chirp({i[axis]})); });
}

}  // namespace

Numbers fourier_transform(const Numbers& x, int axis) {
  const int64_t length = x.dim(axis).constant_term();
  if (length == 1) return x;
  if (std::ranges::max(radices_of(length)) > kLargestDenseFactor) return bluestein_transform(x, axis);
  const Shape rows = part(x.shape(), 0, axis + 1);
  const Index columns = element_count(tail(x.shape(), axis + 1));
  if (columns == 1) return in_shape(transform_rows(in_shape(x, rows)), x.shape());
  const Shape matrices = joined({rows, {columns}});
  return in_shape(transform_in_blocks(x.re.type(), matrices, /*does_work=*/false, in_shape(x, matrices)), x.shape());
}

bool beats_tensorflow(int64_t length, bool has_other_axes) {
  constexpr int64_t kLongest = 1 << 22;  // The tables of a longer one take seconds to make.
  constexpr int64_t kLongestAwkward = 1 << 18;
  constexpr int64_t kLargestSmallPrime = 13;
  const bool has_large_factor = length > 1 && std::ranges::max(radices_of(length)) > kLargestSmallPrime;
  const bool is_awkward = has_large_factor || length % kVectorColumns != 0;
  return length <= (is_awkward ? kLongestAwkward : kLongest) && !(has_large_factor && has_other_axes);
}

Numbers roots_of_unity(DType type, const Dims& dims, int64_t whole, const std::function<int64_t(const Dims&)>& turns) {
  return complex_table(type, dims, [&](const Dims& at) { return root_of_unity(turns(at), whole); });
}

Number rotated(const Number& z, const Number& root) {
  return {fused(z.re, root.re, -(z.im * root.im)), fused(z.re, root.im, z.im * root.re)};
}

Numbers map_of_both_parts(const Shape& shape, int axis, const std::function<Number(const Indices&)>& body) {
  return parts_of(stacked_parts(shape, axis, body), axis);
}

}  // namespace xlalite::ops
