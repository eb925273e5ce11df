// Each step of a tridiagonal solve waits for a division of the step before. So several systems go side by side.
#include <array>
#include <limits>

#include "ir/routines/rows.h"

namespace xlalite::ir {
namespace {

constexpr int kSideBySide = 8;

template <typename Number, int kLanes>
class TridiagonalSystems {
 public:
  TridiagonalSystems(void* const* buffers, const int64_t* sizes, int64_t first)
      : order_(sizes[0]),
        right_(static_cast<const Number*>(buffers[0]) + first * order_),
        x_(static_cast<Number*>(buffers[3]) + first * order_),
        rows_(static_cast<Row*>(buffers[4])) {
    for (int lane = 0; lane < kLanes; ++lane)
      diagonals_[lane] = static_cast<const Number*>(buffers[1]) + (first + lane) / sizes[1] * 3 * order_;
  }

  void solve(bool pivots) {
    pivots ? solve_with_pivots() : solve_in_order();
    for (int lane = 0; lane < kLanes; ++lane) {
      if (zero_pivots_[lane] != Number{})
        std::fill_n(x_ + lane * order_, order_, std::numeric_limits<Number>::quiet_NaN());
    }
  }

 private:
  using Lanes = std::array<Number, kLanes>;
  // An equation, from its first element that is not known to be 0.
  struct Row {
    Lanes first;
    Lanes second;
    Lanes third;
    Lanes right;
  };

  Row given(int64_t at) const {
    Row row;  // NOLINT(*-member-init)
#pragma GCC unroll 8
    for (int lane = 0; lane < kLanes; ++lane) {
      row.first[lane] = diagonals_[lane][2 * order_ + at];
      row.second[lane] = diagonals_[lane][order_ + at];
      row.third[lane] = diagonals_[lane][at];
      row.right[lane] = right_[lane * order_ + at];
    }
    if (at == 0) row.first = {};
    if (at + 1 == order_) row.third = {};
    return row;
  }

  void store(int64_t at, const Lanes& x) {
#pragma GCC unroll 8
    for (int lane = 0; lane < kLanes; ++lane) x_[lane * order_ + at] = x[lane];
  }

  static Number is_zero(Number pivot) { return pivot == Number{} ? Number{1} : Number{}; }

  // Thomas's method.
  void solve_in_order() {
    Lanes above = {};
    Lanes x = {};
    Lanes zeros = {};
    for (int64_t at = 0; at < order_; ++at) {
      const Row row = given(at);
      for (int lane = 0; lane < kLanes; ++lane) {
        const Number pivot = row.second[lane] - row.first[lane] * above[lane];
        zeros[lane] += is_zero(pivot);
        above[lane] = row.third[lane] / pivot;
        x[lane] = (row.right[lane] - row.first[lane] * x[lane]) / pivot;
      }
      rows_[at].second = above;
      rows_[at].right = x;
    }
    zero_pivots_ = zeros;
    store(order_ - 1, x);
    for (int64_t at = order_ - 2; at >= 0; --at) {
      for (int lane = 0; lane < kLanes; ++lane) x[lane] = rows_[at].right[lane] - rows_[at].second[lane] * x[lane];
      store(at, x);
    }
  }

  // Of two neighbouring equations, the one with the larger first element stays, and the other goes on without it.
  void solve_with_pivots() {
    const Row start = given(0);
    Row rest = {start.second, start.third, {}, start.right};
    for (int64_t at = 0; at + 1 < order_; ++at) {
      const Row next = given(at + 1);
      Row top;  // NOLINT(*-member-init)
      for (int lane = 0; lane < kLanes; ++lane) {
        const bool stays = std::abs(rest.first[lane]) >= std::abs(next.first[lane]);
        const auto order = [stays](Number own, Number other, Number& kept) {
          kept = stays ? own : other;
          return stays ? other : own;
        };
        const Number first = order(rest.first[lane], next.first[lane], top.first[lane]);
        const Number second = order(rest.second[lane], next.second[lane], top.second[lane]);
        const Number third = order(Number{}, next.third[lane], top.third[lane]);
        const Number right = order(rest.right[lane], next.right[lane], top.right[lane]);
        const Number factor = first / top.first[lane];
        rest.first[lane] = second - factor * top.second[lane];
        rest.second[lane] = third - factor * top.third[lane];
        rest.right[lane] = right - factor * top.right[lane];
      }
      rows_[at] = top;
    }
    rows_[order_ - 1] = {rest.first, {}, {}, rest.right};
    Lanes x = {};
    Lanes later = {};
    Lanes zeros = {};
    for (int64_t at = order_ - 1; at >= 0; --at) {
      const Row& row = rows_[at];
      for (int lane = 0; lane < kLanes; ++lane) {
        const Number sum = row.right[lane] - row.second[lane] * x[lane] - row.third[lane] * later[lane];
        zeros[lane] += is_zero(row.first[lane]);
        later[lane] = x[lane];
        x[lane] = sum / row.first[lane];
      }
      store(at, x);
    }
    zero_pivots_ = zeros;
  }

  int64_t order_;
  std::array<const Number*, kLanes> diagonals_ = {};  // The upper one, the main one and the lower one.
  const Number* right_;
  Number* x_;
  Row* rows_;
  Lanes zero_pivots_ = {};
};

template <typename Number>
struct Tridiagonal {
  static void run(void* const* buffers, const int64_t* sizes, int64_t begin, int64_t end) {
    if constexpr (std::is_floating_point_v<Number>) {
      for (; begin + kSideBySide <= end; begin += kSideBySide)
        TridiagonalSystems<Number, kSideBySide>(buffers, sizes, begin).solve(sizes[2] != 0);
      for (; begin + 2 <= end; begin += 2) TridiagonalSystems<Number, 2>(buffers, sizes, begin).solve(sizes[2] != 0);
    }
    for (; begin < end; ++begin) TridiagonalSystems<Number, 1>(buffers, sizes, begin).solve(sizes[2] != 0);
  }
};

}  // namespace

constinit const RoutineRow kTridiagonalRow = {.name = "tridiagonal",
                                              .types = {DType::kF32, DType::kF64},
                                              .tensors = 2,
                                              .sizes = 5,
                                              .result_type = RoutineRow::kSame,
                                              .cycles = 6,
                                              .scratch_bytes =
                                                  [](const Indices& sizes) {
                                                    return sizes.at(1) * min(sizes.at(4) * sizes.at(0), kSideBySide) *
                                                           (4 * sizeof(double));
                                                  },
                                              .function = OnNumbers<Tridiagonal, kTridiagonalRow>::function,
                                              .reference = OnNumbers<Tridiagonal, kTridiagonalRow>::reference};

}  // namespace xlalite::ir
