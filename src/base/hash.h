// A 128-bit content hash, by XXH3. It is wide enough to stand for identity, so immutable nodes need no shared table to
// be compared, and no lock.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>
#include <unordered_map>
#include <vector>

#include "base/text.h"

namespace xlalite {

class Hash {
 public:
  template <typename... Parts>
  static Hash of(const Parts&... parts) {
    Hash hash;
    (hash.add(parts), ...);
    return hash;
  }

  template <typename T>
  void add(const T& part) {
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      mix(static_cast<uint64_t>(part));
    } else if constexpr (std::is_same_v<T, Hash>) {
      mix(part.low_, part.high_);
    } else if constexpr (std::is_convertible_v<T, std::string_view>) {
      add_bytes(part);
    } else if constexpr (requires { part.hash(); }) {
      add(part.hash());
    } else {
      mix(part.size());
      for (const auto& element : part) add(element);
    }
  }

  auto operator<=>(const Hash&) const = default;
  friend std::string to_text(const Hash& hash) { return text("{:016x}", hash.low_); }

  struct Bucket {
    size_t operator()(const Hash& hash) const { return hash.low_; }
  };

 private:
  // The new hash is that of the old one and the two words.
  void mix(uint64_t first, uint64_t second = 0);
  void add_bytes(std::string_view bytes);

  uint64_t low_ = 0;
  uint64_t high_ = 0;
};

template <typename Value>
using HashMap = std::unordered_map<Hash, Value, Hash::Bucket>;

// Every walk of an expression fills one, so it keeps its hashes in one array.
class HashSet {
 public:
  // Whether it is new.
  bool insert(const Hash& hash) {
    if (2 * size_ >= slots_.size()) grow();
    std::optional<Hash>& slot = slots_[place_of(hash)];
    if (slot) return false;
    slot = hash;
    ++size_;
    return true;
  }
  bool contains(const Hash& hash) const { return !empty() && slots_[place_of(hash)]; }
  bool empty() const { return size_ == 0; }

 private:
  size_t place_of(const Hash& hash) const {
    size_t place = Hash::Bucket()(hash) & (slots_.size() - 1);
    while (slots_[place] && *slots_[place] != hash) place = (place + 1) & (slots_.size() - 1);
    return place;
  }

  void grow() {
    std::vector<std::optional<Hash>> old(slots_.empty() ? 32 : 4 * slots_.size());
    old.swap(slots_);
    for (const std::optional<Hash>& hash : old) {
      if (hash) slots_[place_of(*hash)] = hash;
    }
  }

  std::vector<std::optional<Hash>> slots_;
  size_t size_ = 0;
};

}  // namespace xlalite
