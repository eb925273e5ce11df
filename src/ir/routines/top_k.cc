#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "ir/routines/rows.h"
#include "ir/scalar_op.h"

namespace xlalite::ir {
namespace {

template <typename T>
struct Candidate {
  // Better ones come first. No candidate holds a NaN, so this is an order.
  bool operator<(const Candidate& other) const {
    return value != other.value ? value > other.value : place < other.place;
  }

  T value;
  int32_t place;
};

// A lower bound on the k-th largest: k blocks hold something at least as large.
template <typename T>
T threshold_of(std::span<const T> peaks, int64_t k, Candidate<T>* scratch) {
  int64_t count = 0;
  for (const T peak : peaks) scratch[count++] = {peak, 0};
  if (count < k)
    return std::numeric_limits<T>::has_infinity ? -std::numeric_limits<T>::infinity()
                                                : std::numeric_limits<T>::lowest();
  std::nth_element(scratch, scratch + k - 1, scratch + count);
  return scratch[k - 1].value;
}

// The same order on unsigned integers, with the largest value first.
template <typename T>
auto descending_key(T value) {
  using Key = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  constexpr Key kSign = Key{1} << (8 * sizeof(T) - 1);
  const auto bits = std::bit_cast<Key>(static_cast<T>(value + T{0}));  // The sum makes both zeros one.
  if (std::is_floating_point_v<T> && (bits & kSign) != 0) return bits;
  return static_cast<Key>(std::is_unsigned_v<T> ? ~bits : ~bits ^ kSign);
}

// Sorts distinct keys with no branch on their values. Both arrays hold them, and `to` gets the result. Each merge works
// from both ends, so that two chains overlap and neither needs a test for its end.
template <typename Key>
void merge_sort(Key* from, Key* to, int64_t count) {
  const auto order = [to](int a, int b) {
    const Key least = to[a] < to[b] ? to[a] : to[b];
    to[b] ^= to[a] ^ least;
    to[a] = least;
  };
  if (count <= 3) {
    if (count > 1) order(0, 1);
    if (count < 3) return;
    order(1, 2);
    return order(0, 1);
  }
  const int64_t half = count / 2;
  merge_sort(to, from, half);
  merge_sort(to + half, from + half, count - half);
  int64_t left = 0;
  int64_t left_end = half - 1;
  for (int64_t step = 0; step < half; ++step) {
    const Key first = from[left];
    const Key second = from[half + step - left];
    to[step] = first < second ? first : second;
    left += first < second ? 1 : 0;
    const Key last = from[left_end];
    const Key other = from[count + half - 2 - step - left_end];
    to[count - 1 - step] = other < last ? last : other;
    left_end -= other < last ? 1 : 0;
  }
  if (count % 2 == 1) to[half] = from[left <= left_end ? left : 2 * half - left];
}

// Leaves only the places in their order.
template <typename T, int64_t kMost>
void sort_few(Candidate<T>* candidates, int64_t count) {
  using Key = std::conditional_t<sizeof(T) == 8, __uint128_t, uint64_t>;
  std::array<Key, kMost> keys;    // NOLINT(*-member-init)
  std::array<Key, kMost> sorted;  // NOLINT(*-member-init)
  for (int64_t at = 0; at < count; ++at)
    keys[at] = sorted[at] =
        Key{descending_key(candidates[at].value)} << 32 | static_cast<uint32_t>(candidates[at].place);
  merge_sort(keys.data(), sorted.data(), count);
  for (int64_t at = 0; at < count; ++at) candidates[at].place = static_cast<int32_t>(sorted[at]);
}

template <typename T>
constexpr int64_t kLeastForRadix = 64 * sizeof(T);

// For a radix sort, there is room for as many candidates again behind them. It has no branch to mispredict.
template <typename T>
void sort_candidates(Candidate<T>* from, int64_t count) {
  if (count < kLeastForRadix<T>) return sort_few<T, kLeastForRadix<T>>(from, count);
  Candidate<T>* to = from + count;
  for (size_t shift = 0; shift < 8 * sizeof(T); shift += 8, std::swap(from, to)) {
    const auto digit = [shift](const Candidate<T>& one) { return descending_key(one.value) >> shift & 0xff; };
    std::array<uint32_t, 256> starts = {};
    for (const Candidate<T>& one : std::span(from, count)) ++starts[digit(one)];
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), 0U);
    for (const Candidate<T>& one : std::span(from, count)) to[starts[digit(one)]++] = one;
  }
  for (int64_t first = 0, end = 1; first < count; first = end++) {
    while (end < count && from[end].value == from[first].value) ++end;
    if (end > first + 1) std::sort(from + first, from + end);
  }
}

// A few of a short row: each element sinks through the best so far, with no branch on its value.
template <typename T, int kCount>
void few_of_row(std::span<const T> row, std::span<int32_t> places) {
  std::array<uint64_t, kCount> best;
  best.fill(UINT64_MAX);
  for (size_t at = 0; at < row.size(); ++at) {
    uint64_t key = uint64_t{descending_key(row[at])} << 32 | at;
    for (uint64_t& kept : best) key = std::max(key, std::exchange(kept, std::min(kept, key)));
  }
  for (size_t j = 0; j < places.size(); ++j) places[j] = static_cast<int32_t>(best[j]);
}

// NaN is neither before nor behind a number, so its place follows from the steps of the method. These are the standard
// library's steps, as TensorFlow takes them: a sort for a whole row, and otherwise a heap with the worst on top.
template <typename T>
void top_k_with_nan(std::span<const T> row, std::span<int32_t> places, int32_t* scratch) {
  const auto k = std::ssize(places);
  int32_t* const best = scratch + 1;
  std::iota(best, best + k + 1, 0);
  if (k == std::ssize(row)) {
    scratch[0] = best[k] = -1;  // The sort may run beyond the ends of what is no order.
    std::sort(best, best + k, [&](int32_t a, int32_t b) { return a >= 0 && b >= 0 && row[a] > row[b]; });
    for (int64_t first = 0, end = 1; first < k; first = end++) {
      while (end < k && row[best[end]] == row[best[first]]) ++end;
      std::sort(best + first, best + end);
    }
  } else {
    const auto is_before = [&](int32_t a, int32_t b) { return row[a] > row[b] || (!(row[a] < row[b]) && a < b); };
    std::make_heap(best, best + k + 1, is_before);
    std::pop_heap(best, best + k + 1, is_before);
    for (auto next = static_cast<int32_t>(k + 1); next < std::ssize(row); ++next) {
      if (!is_before(next, best[0])) continue;
      std::pop_heap(best, best + k, is_before);
      best[k - 1] = next;
      std::push_heap(best, best + k, is_before);
    }
    std::sort_heap(best, best + k, is_before);
  }
  std::copy_n(best, k, places.begin());
}

template <typename T>
bool has_nan(std::span<const T> values) {
  return std::ranges::any_of(values, [](T value) { return std::isnan(value); });
}

// Generated code has found the maximum of each block, so only a few blocks are read again.
template <typename T>
void top_k_of_row(std::span<const T> row, std::span<const T> peaks, std::span<int32_t> places, Candidate<T>* best) {
  const auto k = std::ssize(places);
  if (has_nan(peaks)) return top_k_with_nan(row, places, reinterpret_cast<int32_t*>(best));
  if (sizeof(T) == 4 && peaks.size() == 1 && k <= 8) {
    return k <= 2 ? few_of_row<T, 2>(row, places) : few_of_row<T, 8>(row, places);
  }
  T threshold = threshold_of(peaks, k, best);
  int64_t count = 0;
  bool is_full = false;  // Then a later element must beat the threshold, not just reach it.
  const auto qualifies = [&](T value) { return is_full ? value > threshold : value >= threshold; };
  for (int64_t block = 0; block < std::ssize(peaks); ++block) {
    if (!qualifies(peaks[block])) continue;
    for (int64_t at = block * kTopKBlock, end = std::min(at + kTopKBlock, std::ssize(row)); at < end; ++at) {
      if (qualifies(row[at])) best[count++] = {row[at], static_cast<int32_t>(at)};
    }
    if (count < 2 * k || block + 1 == std::ssize(peaks)) continue;
    std::nth_element(best, best + k - 1, best + count);
    threshold = best[k - 1].value;
    count = k;
    is_full = true;
  }
  // A selection mispredicts a branch for about every element, so a few more are simply sorted too.
  if (count > k && (count > 3 * k || count >= kLeastForRadix<T>)) {
    std::nth_element(best, best + k - 1, best + count);
    count = k;
  }
  sort_candidates(best, count);
  for (int64_t j = 0; j < k; ++j) places[j] = j < count ? best[j].place : 0;
}

template <typename T>
void top_k(void* const* buffers, const int64_t* /*symbols*/, int64_t begin, int64_t end) {
  const auto* sizes = static_cast<const int64_t*>(buffers[2]);
  const auto length = static_cast<size_t>(sizes[0]);
  const auto k = static_cast<size_t>(sizes[1]);
  const size_t blocks = (length + kTopKBlock - 1) / kTopKBlock;
  for (int64_t row = begin; row < end; ++row) {
    top_k_of_row<T>({static_cast<const T*>(buffers[0]) + row * length, length},
                    {static_cast<const T*>(buffers[1]) + row * blocks, blocks},
                    {static_cast<int32_t*>(buffers[3]) + row * k, k}, static_cast<Candidate<T>*>(buffers[4]));
  }
}

RoutineFunction* top_k_for(DType type) {
  switch (type) {
    case DType::kF32: return top_k<float>;
    case DType::kF64: return top_k<double>;
    case DType::kI32: return top_k<int32_t>;
    case DType::kI64: return top_k<int64_t>;
    case DType::kU32: return top_k<uint32_t>;
    case DType::kU64: return top_k<uint64_t>;
    default: throw InternalError("no top_k of {}", type);
  }
}

Literal reference_top_k(std::span<const Literal> operands, Literal places) {
  const Literal& rows = operands[0];
  const int64_t k = places.dims()[1];
  for (int64_t row = 0; row < places.dims()[0]; ++row) {
    const int64_t length = rows.size() / places.dims()[0];
    std::vector<double> values;
    for (int64_t at = 0; at < length; ++at) values.push_back(rows.at(row * length + at).as_double());
    if (std::vector<int32_t> scratch(k + 2); has_nan<double>(values)) {
      top_k_with_nan<double>(values, std::span(reinterpret_cast<int32_t*>(places.data()) + row * k, k), scratch.data());
      continue;
    }
    Dims order(length);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
      return compute(Op::kLess, DType::kBool, std::array{rows.at(row * length + b), rows.at(row * length + a)})
          .as_bool();
    });
    for (int64_t j = 0; j < k; ++j) places.set(row * k + j, Scalar::from_int(DType::kI32, order.at(j)));
  }
  return places;
}

}  // namespace

constinit const RoutineRow kTopKRow = {
    .name = "top_k",
    .types = {DType::kF32, DType::kF64, DType::kI32, DType::kI64, DType::kU32, DType::kU64},
    .tensors = 2,
    .sizes = 2,
    .result_type = DType::kI32,
    .cycles = 0.25,
    // A whole row may qualify, and sorting the best needs room for them twice. A candidate has up to 16 bytes.
    .scratch_bytes = [](const Indices& sizes) { return (sizes.at(0) + sizes.at(1)) * 16; },
    .function = top_k_for,
    .reference = reference_top_k};

}  // namespace xlalite::ir
