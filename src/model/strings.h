// In an export, a tensor of strings is one of int64 ids. Equal strings have one id, so kernels can move and compare
// them as they do numbers. The model's constant strings have the first ids, and those of a call follow.
#pragma once

#include <forward_list>
#include <string>

#include "model/hash_slots.h"

namespace xlalite::model {

// TensorFlow's number for the type, which is also that of the C interface.
inline constexpr int kStringType = 7;

// The constant strings, as the file of weights has them.
struct ConstantStrings {
  std::string_view bytes;
  std::span<const uint64_t> ends;  // Of each string, in `bytes`.
  std::span<const Slot> slots;
};

// The empty string has the id 0, so a tensor of zeros is what TensorFlow fills one of strings with.
class Strings {
 public:
  explicit Strings(ConstantStrings constants = {});
  Strings(Strings&&) = default;
  Strings& operator=(Strings&&) = default;

  // The bytes must last as long as this does.
  int64_t id_of(std::string_view lasting) { return add(lasting, /*copies=*/false); }
  int64_t id_of_copy(std::string_view passing) { return add(passing, /*copies=*/true); }
  // Throws BadWeights if there is no such string.
  std::string_view at(int64_t id) const;

  // Those behind the constant ones.
  std::span<const std::string_view> own() const { return own_; }
  std::span<const Slot> own_slots() const { return slots_; }

 private:
  int64_t add(std::string_view bytes, bool copies);

  ConstantStrings constants_;
  std::vector<std::string_view> own_;
  std::vector<uint64_t> hashes_;
  std::vector<Slot> slots_;
  std::forward_list<std::string> copies_;
};

}  // namespace xlalite::model
