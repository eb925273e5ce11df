#include "runtime/routines.h"

#include <algorithm>
#include <limits>

#include "base/error.h"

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

// Generated code has found the maximum of each block, so only a few blocks are read again.
template <typename T>
void top_k_of_row(std::span<const T> row, std::span<const T> peaks, std::span<int32_t> places, Candidate<T>* best) {
  const auto k = std::ssize(places);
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
  std::sort(best, best + std::min(k, count));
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

cpu::KernelFunction* routine_for(ir::Routine /*routine*/, DType type) {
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
