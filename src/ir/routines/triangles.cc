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

// A system counts as `order` rows of work, each of which solves for a share of its columns. So threads can share one.
template <typename Number>
struct Substitution {
  static constexpr bool kIsComplex = !std::is_floating_point_v<Number>;
  // Counts of columns. The sums of a strip fill eight vectors, which hides the wait for each. A panel of all rows stays
  // in the first-level cache.
  static constexpr int kLine = 64 / sizeof(Number);
  static constexpr int kStrip = (kIsComplex ? 2 : 4) * kLine;
  static constexpr int kPanel = 8 * kLine;

  static void run(void* const* buffers, const int64_t* sizes, int64_t begin, int64_t end) {
    const int64_t order = sizes[0];
    const int64_t columns = sizes[1];
    const auto column_at = [&](int64_t share) {
      return share >= order ? columns : std::max<int64_t>(share, 0) * (columns / kStrip) / order * kStrip;
    };
    for (int64_t member = begin / order; member * order < end; ++member) {
      const Substitution system{.a = static_cast<const Number*>(buffers[1]) + member * order * order,
                                .b = static_cast<const Number*>(buffers[0]) + member * order * columns,
                                .x = static_cast<Number*>(buffers[3]) + member * order * columns,
                                .order = order,
                                .columns = columns,
                                .is_lower = sizes[2] != 0};
      const int64_t last = column_at(end - member * order);
      for (int64_t first = column_at(begin - member * order); first < last; first += kPanel)
        system.solve_panel(first, std::min(first + kPanel, last));
    }
  }

  void solve_panel(int64_t first, int64_t last) const {
    for (int64_t step = 0; step < order; ++step) {
      const int64_t row = is_lower ? step : order - 1 - step;
      for (int64_t ahead = last; ahead < std::min(last + kPanel, columns); ahead += kLine) {
        __builtin_prefetch(b + row * columns + ahead, 0, 2);
        __builtin_prefetch(x + row * columns + ahead, 1, 2);
      }
      const Number pivot = kIsComplex ? Number{1} / a[row * order + row] : a[row * order + row];
      int64_t column = first;
      for (; column + kStrip <= last; column += kStrip) solve_row<kStrip>(row, column, pivot);
      for (; column + kLine <= last; column += kLine) solve_row<kLine>(row, column, pivot);
      for (; column < last; ++column) solve_row<1>(row, column, pivot);
    }
  }

  // A complex factor's two parts each multiply all parts of a row, which needs no shuffle until the end.
  // A complex `pivot` is the inverse of the diagonal's element.
  template <int kColumns>
  void solve_row(int64_t row, int64_t first, Number pivot) const {
    using Real = decltype(std::real(Number{}));
    constexpr int kReals = kColumns * sizeof(Number) / sizeof(Real);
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
      for (int i = 0; i < kReals; i += 2)
        result[i / 2] = product_of_two(Number{rest[i] + turned[i + 1], rest[i + 1] - turned[i]}, pivot);
    } else {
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
