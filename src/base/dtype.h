// Element types, and sets of them.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

namespace xlalite {

// The IR has only the types before kOpaque. That is any type that only TensorFlow can read: strings, handles, variants.
enum class DType : uint8_t {
  kBool,
  kI8,
  kI16,
  kI32,
  kI64,
  kU8,
  kU16,
  kU32,
  kU64,
  kF16,
  kBF16,
  kF32,
  kF64,
  kOpaque,
  kC64,
  kC128
};

class TypeSet {
 public:
  constexpr TypeSet(std::initializer_list<DType> types) {
    for (const DType type : types) bits_ |= 1U << static_cast<int>(type);
  }
  constexpr bool contains(DType type) const { return (bits_ >> static_cast<int>(type) & 1U) != 0; }
  constexpr TypeSet operator|(TypeSet other) const {
    other.bits_ |= bits_;
    return other;
  }

 private:
  uint32_t bits_ = 0;
};

inline constexpr TypeSet kBoolean = {DType::kBool};
inline constexpr TypeSet kSigned = {DType::kI8, DType::kI16, DType::kI32, DType::kI64};
inline constexpr TypeSet kUnsigned = {DType::kU8, DType::kU16, DType::kU32, DType::kU64};
inline constexpr TypeSet kHalves = {DType::kF16, DType::kBF16};
inline constexpr TypeSet kFloats = kHalves | TypeSet{DType::kF32, DType::kF64};
inline constexpr TypeSet kIntegers = kSigned | kUnsigned;
inline constexpr TypeSet kNumbers = kIntegers | kFloats;
inline constexpr TypeSet kAnyType = kNumbers | kBoolean;
inline constexpr TypeSet kSizeTypes = {DType::kI32, DType::kI64};
inline constexpr TypeSet kComplex = {DType::kC64, DType::kC128};

constexpr bool is_real(DType type) { return kAnyType.contains(type); }
constexpr bool is_complex(DType type) { return kComplex.contains(type); }
// The type of a complex number's two parts. Any other type is its own.
constexpr DType part_type(DType type) {
  if (!is_complex(type)) return type;
  return type == DType::kC64 ? DType::kF32 : DType::kF64;
}
constexpr DType complex_type(DType part) { return part == DType::kF32 ? DType::kC64 : DType::kC128; }
constexpr bool is_float(DType type) { return kFloats.contains(type); }
constexpr bool is_half(DType type) { return kHalves.contains(type); }
constexpr bool is_integer(DType type) { return kIntegers.contains(type); }
constexpr bool is_signed(DType type) { return kSigned.contains(type); }

int size_of(DType type);
inline int bits_of(DType type) { return 8 * size_of(type); }

// The signed or unsigned integer type as wide as `type`.
DType signed_type(DType type);
DType unsigned_type(DType type);

std::string to_text(DType type);
std::optional<DType> dtype_named(std::string_view name);

}  // namespace xlalite
