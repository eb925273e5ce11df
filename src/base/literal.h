// A dense, row-major tensor of known values.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/scalar.h"

namespace xlalite {

using Dims = std::vector<int64_t>;

// Throws Unsupported if the product overflows.
int64_t element_count(std::span<const int64_t> dims);

// Steps `position` to the next element in row-major order; false after the last.
bool next_position(Dims& position, std::span<const int64_t> dims);

class Literal {
 public:
  Literal() = default;
  // Zeros, or a copy of the elements at `data`.
  Literal(DType type, Dims dims, const void* data = nullptr);

  DType type() const { return type_; }
  const Dims& dims() const { return dims_; }
  int64_t size() const { return static_cast<int64_t>(bytes_.size()) / size_of(type_); }
  std::span<const char> bytes() const { return bytes_; }
  char* data() { return bytes_.data(); }

  Scalar at(int64_t offset) const;
  void set(int64_t offset, Scalar value);
  bool is_splat() const;

  // The same elements in another shape, which must have as many.
  Literal reshaped(Dims dims) const;

  Hash hash() const { return Hash::of(type_, dims_, std::string_view(bytes_.data(), bytes_.size())); }
  bool operator==(const Literal&) const = default;

 private:
  DType type_ = DType::kBool;
  Dims dims_;
  std::vector<char> bytes_;
};

// As in `f32[2, 1] {0.5, 3}`.
std::string to_text(const Literal& literal);

}  // namespace xlalite
