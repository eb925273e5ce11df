// The small blocks on the diagonal of a large factorisation. Products do the rest (ops/families/blocked_matrices.h).
#include <algorithm>
#include <array>

#include "ir/routines/rows.h"

namespace xlalite::ir {
namespace {

// The library's complex product would test each result for NaN.
template <typename Real>
std::complex<Real> product_of_two(std::complex<Real> a, std::complex<Real> b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}
float product_of_two(float a, float b) { return a * b; }
double product_of_two(double a, double b) { return a * b; }

template <typename Number>
Number conjugate_of(Number x) {
  if constexpr (std::is_floating_point_v<Number>) {
    return x;
  } else {
    return std::conj(x);
  }
}

template <typename Number>
struct CholeskyBlock {
  static void run(void* const* buffers, const int64_t* sizes, int64_t begin, int64_t end) {
    const int64_t order = sizes[0];
    for (int64_t member = begin; member < end; ++member) {
      const Number* a = static_cast<const Number*>(buffers[0]) + member * order * order;
      Number* factor = static_cast<Number*>(buffers[2]) + member * order * order;
      std::fill_n(factor, order * order, Number{});
      for (int64_t column = 0; column < order; ++column) {
        const auto rest = [&](int64_t row) {
          Number sum = {};
          for (int64_t k = 0; k < column; ++k)
            sum += product_of_two(factor[row * order + k], conjugate_of(factor[column * order + k]));
          return a[row * order + column] - sum;
        };
        const auto square = std::real(rest(column));
        if (square <= 0) break;
        const auto pivot = std::sqrt(square);
        for (int64_t row = column + 1; row < order; ++row) factor[row * order + column] = rest(row) / pivot;
        factor[column * order + column] = pivot;
      }
    }
  }
};

template <typename Number>
struct Substitution {
  static void run(void* const* buffers, const int64_t* sizes, int64_t begin, int64_t end) {
    constexpr int64_t kCachedColumns = 256;
    const int64_t order = sizes[0];
    const int64_t columns = sizes[1];
    for (int64_t member = begin; member < end; ++member) {
      const Substitution system{.a = static_cast<const Number*>(buffers[1]) + member * order * order,
                                .b = static_cast<const Number*>(buffers[0]) + member * order * columns,
                                .x = static_cast<Number*>(buffers[3]) + member * order * columns,
                                .order = order,
                                .columns = columns,
                                .is_lower = sizes[2] != 0};
      for (int64_t first = 0; first < columns; first += kCachedColumns)
        system.solve(first, std::min(first + kCachedColumns, columns));
    }
  }

  void solve(int64_t begin, int64_t end) const {
    constexpr int kStrip = 64 / sizeof(Number);
    for (int64_t step = 0; step < order; ++step) {
      const int64_t row = is_lower ? step : order - 1 - step;
      int64_t first = begin;
      for (; first + kStrip <= end; first += kStrip) solve_strip<kStrip>(row, first);
      for (; first < end; ++first) solve_strip<1>(row, first);
    }
  }

  template <int kColumns>
  void solve_strip(int64_t row, int64_t first) const {
    const Number* factors = a + row * order;
    std::array<Number, kColumns> rest;  // NOLINT(*-member-init)
    std::copy_n(b + row * columns + first, kColumns, rest.begin());
    for (int64_t done = is_lower ? 0 : row + 1; done < (is_lower ? row : order); ++done) {
#pragma GCC unroll 16
      for (int column = 0; column < kColumns; ++column)
        rest[column] -= product_of_two(factors[done], x[done * columns + first + column]);
    }
    if constexpr (std::is_floating_point_v<Number>) {
      for (Number& number : rest) number /= factors[row];
    } else {
      const Number inverse = Number{1} / factors[row];
      for (Number& number : rest) number = product_of_two(number, inverse);
    }
    std::ranges::copy(rest, x + row * columns + first);
  }

  const Number* a;
  const Number* b;
  Number* x;
  int64_t order;
  int64_t columns;
  bool is_lower;
};

}  // namespace

constinit const RoutineRow kCholeskyRow = {.name = "cholesky",
                                           .types = {DType::kF32, DType::kF64},
                                           .tensors = 1,
                                           .sizes = 2,
                                           .result_type = RoutineRow::kSame,
                                           .cycles = 8,
                                           .scratch_bytes = no_scratch,
                                           .function = OnNumbers<CholeskyBlock, kCholeskyRow>::function,
                                           .reference = OnNumbers<CholeskyBlock, kCholeskyRow>::reference};

constinit const RoutineRow kSubstituteRow = {.name = "substitute",
                                             .types = {DType::kF32, DType::kF64},
                                             .tensors = 2,
                                             .sizes = 4,
                                             .result_type = RoutineRow::kSame,
                                             .cycles = 3,
                                             .scratch_bytes = no_scratch,
                                             .function = OnNumbers<Substitution, kSubstituteRow>::function,
                                             .reference = OnNumbers<Substitution, kSubstituteRow>::reference};

}  // namespace xlalite::ir
