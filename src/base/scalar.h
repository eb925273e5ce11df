// One value of any element type, kept as its bits.
#pragma once

#include <cstdint>
#include <string>

#include "base/dtype.h"
#include "base/hash.h"

namespace xlalite {

class Scalar {
 public:
  Scalar() = default;

  // Keeps as many low bits as the type has.
  static Scalar from_bits(DType type, uint64_t bits);
  // A float type rounds. A value that an integer type cannot hold is an error.
  static Scalar from_double(DType type, double value);
  static Scalar from_int(DType type, int64_t value);
  static Scalar from_bool(bool value) { return from_bits(DType::kBool, value ? 1 : 0); }
  static Scalar parse(DType type, std::string_view word);

  // The ends of the type's order; infinities for floats.
  static Scalar lowest(DType type);
  static Scalar highest(DType type);
  static Scalar largest_finite(DType type);

  DType type() const { return type_; }
  uint64_t bits() const { return bits_; }
  int64_t as_int() const;
  double as_double() const;
  bool as_bool() const { return bits_ != 0; }

  // The conversion of TensorFlow's Cast on x86-64, on every processor. A lowering adds what differs elsewhere.
  Scalar cast(DType to) const;

  Hash hash() const { return Hash::of(type_, bits_); }
  bool operator==(const Scalar&) const = default;

 private:
  DType type_ = DType::kBool;
  uint64_t bits_ = 0;
};

std::string to_text(const Scalar& value);

}  // namespace xlalite
