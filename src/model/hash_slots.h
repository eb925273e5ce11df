// Finds an item of a list by its hash. The slots are plain numbers, so an export can store them with its weights.
#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace xlalite::model {

// The place of an item plus 1, or 0 if the slot is free. An item lies in the first free slot from its hash on.
using Slot = uint32_t;

inline void put_in_slot(std::span<Slot> slots, uint64_t hash, size_t place) {
  while (slots[hash & (slots.size() - 1)] != 0) ++hash;
  slots[hash & (slots.size() - 1)] = static_cast<Slot>(place + 1);
}

// For `count` items, which fill at most half of them. `hash_of` takes a place.
std::vector<Slot> slots_for(size_t count, const auto& hash_of) {
  std::vector<Slot> slots(std::bit_ceil(2 * count + 1));
  for (size_t place = 0; place < count; ++place) put_in_slot(slots, hash_of(place), place);
  return slots;
}

// The place that `matches`, among `count` items. The slots may come from a damaged file, so none is trusted.
std::optional<size_t> find_in_slots(std::span<const Slot> slots, size_t count, uint64_t hash, const auto& matches) {
  for (size_t step = 0; step < slots.size(); ++step) {
    const size_t slot = slots[(hash + step) & (slots.size() - 1)];
    if (slot == 0 || slot > count) break;
    if (matches(slot - 1)) return slot - 1;
  }
  return std::nullopt;
}

}  // namespace xlalite::model
