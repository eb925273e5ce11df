// Routines that find places by the data: those of true elements, and those of distinct keys.
#include <algorithm>
#include <bit>

#include "ir/routines/rows.h"

namespace xlalite::ir {
namespace {

void true_places(void* const* buffers, const int64_t* /*symbols*/, int64_t /*begin*/, int64_t /*end*/) {
  const auto* mask = static_cast<const uint8_t*>(buffers[0]);
  const int64_t length = *static_cast<const int64_t*>(buffers[1]);
  auto* result = static_cast<int32_t*>(buffers[2]);
  // Each place is written, and the next one overwrites it unless it counts. A branch would often be mispredicted.
  int32_t* next = result + 1;
  constexpr int64_t kWord = sizeof(uint64_t);
  for (int64_t first = 0; first < length; first += kWord) {
    const int64_t end = std::min(first + kWord, length);
    uint64_t word = 1;
    if (end - first == kWord) std::copy_n(mask + first, kWord, reinterpret_cast<uint8_t*>(&word));
    for (int64_t at = first; at < end && word != 0; ++at) {
      *next = static_cast<int32_t>(at);
      next += mask[at] != 0 ? 1 : 0;
    }
  }
  result[0] = static_cast<int32_t>(next - result - 1);
}

void distinct_keys(void* const* buffers, const int64_t* /*symbols*/, int64_t /*begin*/, int64_t /*end*/) {
  const auto* keys = static_cast<const uint64_t*>(buffers[0]);
  const int64_t length = *static_cast<const int64_t*>(buffers[1]);
  auto* result = static_cast<int32_t*>(buffers[2]);
  int32_t* const numbers = result + 1;
  int32_t* const earlier = numbers + length;
  int32_t* const firsts = earlier + length;
  int32_t* const counts = firsts + length;
  // Open addressing in a table that is at most half full. A slot has the number of a key, plus 1.
  auto* slots = static_cast<int32_t*>(buffers[3]);
  const uint64_t size = std::bit_ceil<uint64_t>(2 * length + 2);
  std::fill_n(slots, size, 0);
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  int32_t count = 0;
  for (int64_t at = 0; at < length;) {
    const uint64_t key = keys[at];
    uint64_t slot = (key ^ key >> 32) * kGoldenRatio >> (std::countl_zero(size) + 1);
    while (slots[slot] != 0 && keys[firsts[slots[slot] - 1]] != key) slot = (slot + 1) & (size - 1);
    if (slots[slot] == 0) {
      firsts[count] = static_cast<int32_t>(at);
      counts[count] = 0;
      slots[slot] = ++count;
    }
    // A run of equal keys, such as the row numbers of a sparse tensor, needs only one lookup.
    const int32_t number = slots[slot] - 1;
    int32_t seen = counts[number];
    for (; at < length && keys[at] == key; ++at) {
      numbers[at] = number;
      earlier[at] = seen++;
    }
    counts[number] = seen;
  }
  result[0] = count;
}

}  // namespace

constinit const RoutineRow kTruePlacesRow = {.name = "true_places",
                                             .types = {DType::kBool},
                                             .tensors = 1,
                                             .sizes = 1,
                                             .result_type = DType::kI32,
                                             .cycles = 1.5,
                                             .scratch_bytes = no_scratch,
                                             .function = [](DType) { return true_places; },
                                             .reference = own_reference<kTruePlacesRow>};

constinit const RoutineRow kDistinctKeysRow = {
    .name = "distinct_keys",
    .types = {DType::kI64},
    .tensors = 1,
    .sizes = 1,
    .result_type = DType::kI32,
    .cycles = 15,
    .scratch_bytes = [](const Indices& sizes) { return 16 * (sizes[0] + 1); },
    .function = [](DType) { return distinct_keys; },
    .reference = own_reference<kDistinctKeysRow>};

}  // namespace xlalite::ir
