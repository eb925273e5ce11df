// The routine top_k.
#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "runtime/routines.h"

namespace xlalite::runtime {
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
  for (const T peak : peaks) {
    if (peak == peak) scratch[count++] = {peak, 0};  // NOLINT(misc-redundant-expression): skips NaN.
  }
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

// There is room for as many candidates again behind them. A radix sort has no branch to mispredict.
template <typename T>
void sort_candidates(Candidate<T>* from, int64_t count) {
  constexpr int64_t kLeastForRadix = 64 * sizeof(T);
  if (count < kLeastForRadix) return sort_few<T, kLeastForRadix>(from, count);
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

// Generated code has found the maximum of each block, so only a few blocks are read again.
template <typename T>
void top_k_of_row(std::span<const T> row, std::span<const T> peaks, std::span<int32_t> places, Candidate<T>* best) {
  const auto k = std::ssize(places);
  if (sizeof(T) == 4 && peaks.size() == 1 && k <= 8) {
    return k <= 2 ? few_of_row<T, 2>(row, places) : few_of_row<T, 8>(row, places);
  }
  T threshold = threshold_of(peaks, k, best);
  int64_t count = 0;
  bool is_full = false;  // Then a later element must beat the threshold, not just reach it.
  const auto qualifies = [&](T value) { return is_full ? value > threshold : value >= threshold; };
  for (int64_t block = 0; block < std::ssize(peaks); ++block) {
    if (!qualifies(peaks[block])) continue;
    for (int64_t at = block * ir::kTopKBlock, end = std::min(at + ir::kTopKBlock, std::ssize(row)); at < end; ++at) {
      if (qualifies(row[at])) best[count++] = {row[at], static_cast<int32_t>(at)};
    }
    if (count < 2 * k) continue;
    std::nth_element(best, best + k - 1, best + count);
    threshold = best[k - 1].value;
    count = k;
    is_full = true;
  }
  if (count > k) std::nth_element(best, best + k - 1, best + count);
  sort_candidates(best, std::min(k, count));
  for (int64_t j = 0; j < k; ++j) places[j] = j < count ? best[j].place : 0;
}

template <typename T>
void top_k(void* const* buffers, const int64_t* /*symbols*/, int64_t begin, int64_t end) {
  const auto* sizes = static_cast<const int64_t*>(buffers[2]);
  const auto length = static_cast<size_t>(sizes[0]);
  const auto k = static_cast<size_t>(sizes[1]);
  const size_t blocks = (length + ir::kTopKBlock - 1) / ir::kTopKBlock;
  for (int64_t row = begin; row < end; ++row) {
    top_k_of_row<T>({static_cast<const T*>(buffers[0]) + row * length, length},
                    {static_cast<const T*>(buffers[1]) + row * blocks, blocks},
                    {static_cast<int32_t*>(buffers[3]) + row * k, k}, static_cast<Candidate<T>*>(buffers[4]));
  }
}

}  // namespace

KernelFunction* top_k_for(DType type) {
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

}  // namespace xlalite::runtime
