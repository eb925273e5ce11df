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
    const int64_t order = sizes[0];
    const int64_t columns = sizes[1];
    for (int64_t member = begin; member < end; ++member) {
      const Substitution system{.a = static_cast<const Number*>(buffers[1]) + member * order * order,
                                .b = static_cast<const Number*>(buffers[0]) + member * order * columns,
                                .x = static_cast<Number*>(buffers[3]) + member * order * columns,
                                .order = order,
                                .columns = columns,
                                .is_lower = sizes[2] != 0};
      // A strip of all rows stays in the first-level cache. Four vectors at a time hide the wait for each sum.
      constexpr int kVector = 64 / sizeof(Number);
      int64_t first = 0;
      for (; first + 4 * kVector <= columns; first += 4 * kVector) system.solve_strip<4 * kVector>(first);
      for (; first + kVector <= columns; first += kVector) system.solve_strip<kVector>(first);
      for (; first < columns; ++first) system.solve_strip<1>(first);
    }
  }

  template <int kColumns>
  void solve_strip(int64_t first) const {
    for (int64_t step = 0; step < order; ++step) {
      const int64_t row = is_lower ? step : order - 1 - step;
      const int64_t start = row * columns + first;
      for (int ahead = kColumns; ahead < 2 * kColumns && first + ahead < columns; ahead += 64 / sizeof(Number)) {
        __builtin_prefetch(b + start + ahead, 0, 2);
        __builtin_prefetch(x + start + ahead, 1, 2);
      }
      solve_row<kColumns>(row, first);
    }
  }

  // A complex factor's two parts each multiply all parts of a row, which needs no shuffle until the end.
  template <int kColumns>
  void solve_row(int64_t row, int64_t first) const {
    using Real = decltype(std::real(Number{}));
    constexpr int kReals = kColumns * sizeof(Number) / sizeof(Real);
    constexpr bool kIsComplex = kReals > kColumns;
    const Number* factors = a + row * order;
    std::array<Real, kReals> rest;  // NOLINT(*-member-init)
    std::array<Real, kReals> turned = {};
    std::copy_n(reinterpret_cast<const Real*>(b + row * columns + first), kReals, rest.begin());
    for (int64_t done = is_lower ? 0 : row + 1; done < (is_lower ? row : order); ++done) {
      const auto* known = reinterpret_cast<const Real*>(x + done * columns + first);
#pragma GCC unroll 64
      for (int i = 0; i < kReals; ++i) {
        rest[i] -= std::real(factors[done]) * known[i];
        if constexpr (kIsComplex) turned[i] += std::imag(factors[done]) * known[i];
      }
    }
    Number* result = x + row * columns + first;
    if constexpr (kIsComplex) {
      const Number inverse = Number{1} / factors[row];
      for (int i = 0; i < kReals; i += 2)
        result[i / 2] = product_of_two(Number{rest[i] + turned[i + 1], rest[i + 1] - turned[i]}, inverse);
    } else {
      const Number pivot = factors[row];
      for (int i = 0; i < kReals; ++i) result[i] = rest[i] / pivot;
    }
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
