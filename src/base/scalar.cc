#include "base/scalar.h"

#include <bit>
#include <charconv>
#include <cmath>
#include <limits>

#include "base/error.h"

namespace xlalite {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

uint64_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (std::isnan(value)) return (bits >> 16 & 0x8000) | 0x7fc0;
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

uint64_t float_to_f16(float value) {
  const uint64_t sign = std::signbit(value) ? 0x8000 : 0;
  const double magnitude = std::fabs(value);
  if (std::isnan(value)) return sign | 0x7e00;
  if (magnitude >= 65520) return sign | 0x7c00;
  const int exponent = magnitude < 0x1p-14 ? -14 : std::ilogb(magnitude);
  const auto steps = static_cast<uint64_t>(std::nearbyint(std::ldexp(magnitude, 10 - exponent)));
  return sign | ((static_cast<uint64_t>(exponent + 14) << 10) + steps);
}

double f16_to_double(uint64_t bits) {
  const int exponent = static_cast<int>(bits >> 10 & 31);
  const auto fraction = static_cast<double>(bits & 1023);
  double magnitude = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(fraction + 1024, exponent - 25);
  if (exponent == 31) magnitude = fraction == 0 ? kInfinity : std::nan("");
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

// What x86 gives: truncation, and the lowest integer for anything out of range.
uint64_t truncate(double value, DType to) {
  if (to == DType::kU64 && value >= 0x1p63 && value < 0x1p64) return static_cast<uint64_t>(value);
  const double limit = size_of(to) == 8 || to == DType::kU32 ? 0x1p63 : 0x1p31;
  return static_cast<int64_t>(std::fabs(value) < limit ? value : -limit);
}

template <typename Number>
Number parse_number(std::string_view word, DType type) {
  Number number{};
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  if (error != std::errc() || end != word.data() + word.size()) throw InvalidInput("'{}' is no {}", word, type);
  return number;
}

}  // namespace

Scalar Scalar::from_bits(DType type, uint64_t bits) {
  Scalar scalar;
  scalar.type_ = type;
  scalar.bits_ = type == DType::kBool ? bits & 1 : bits & (~uint64_t{0} >> (64 - bits_of(type)));
  return scalar;
}

Scalar Scalar::from_double(DType type, double value) {
  switch (type) {
    case DType::kF64: return from_bits(type, std::bit_cast<uint64_t>(value));
    case DType::kF32: return from_bits(type, std::bit_cast<uint32_t>(static_cast<float>(value)));
    case DType::kF16: return from_bits(type, float_to_f16(static_cast<float>(value)));
    case DType::kBF16: return from_bits(type, float_to_bf16(static_cast<float>(value)));
    default:
      if (value != std::trunc(value) || std::fabs(value) >= 0x1p63) throw InvalidInput("{} is no {}", value, type);
      return from_int(type, static_cast<int64_t>(value));
  }
}

Scalar Scalar::from_int(DType type, int64_t value) {
  if (is_float(type)) return from_bits(DType::kI64, value).cast(type);
  const Scalar scalar = from_bits(type, value);
  if (scalar.as_int() != value || (value < 0 && !is_signed(type))) {
    throw InvalidInput("{} is out of the range of {}", value, type);
  }
  return scalar;
}

Scalar Scalar::parse(DType type, std::string_view word) {
  if (!is_real(type)) throw InvalidInput("the type {} has no values", type);
  if (type == DType::kBool && (word == "true" || word == "false")) return from_bool(word == "true");
  if (type == DType::kU64) return from_bits(type, parse_number<uint64_t>(word, type));
  if (is_float(type)) return from_double(type, parse_number<double>(word, type));
  return from_int(type, parse_number<int64_t>(word, type));
}

Scalar Scalar::lowest(DType type) {
  return is_float(type) ? from_double(type, -kInfinity) : from_bits(type, ~highest(type).bits());
}

Scalar Scalar::highest(DType type) {
  if (is_float(type)) return from_double(type, kInfinity);
  return from_bits(type, is_signed(type) ? (uint64_t{1} << (bits_of(type) - 1)) - 1 : ~uint64_t{0});
}

Scalar Scalar::largest_finite(DType type) {
  return is_float(type) ? from_bits(type, highest(type).bits() - 1) : highest(type);
}

int64_t Scalar::as_int() const {
  const int spare = is_signed(type_) ? 64 - bits_of(type_) : 0;
  return static_cast<int64_t>(bits_ << spare) >> spare;
}

double Scalar::as_double() const {
  switch (type_) {
    case DType::kF64: return std::bit_cast<double>(bits_);
    case DType::kF32: return std::bit_cast<float>(static_cast<uint32_t>(bits_));
    case DType::kBF16: return std::bit_cast<float>(static_cast<uint32_t>(bits_ << 16));
    case DType::kF16: return f16_to_double(bits_);
    case DType::kU64: return static_cast<double>(bits_);
    default: return static_cast<double>(as_int());
  }
}

Scalar Scalar::cast(DType to) const {
  if (to == type_) return *this;
  if (to == DType::kBool) return from_bool(as_double() != 0);
  if (is_integer(to)) return from_bits(to, is_float(type_) ? truncate(as_double(), to) : as_int());
  if (type_ == DType::kBF16 && to == DType::kF32) return from_bits(to, bits_ << 16);
  if (type_ == DType::kF32 && to == DType::kBF16) {
    return from_bits(to, float_to_bf16(std::bit_cast<float>(static_cast<uint32_t>(bits_))));
  }
  if (is_float(type_) || to == DType::kF64) return from_double(to, as_double());
  // Going through double would round a 64-bit integer twice.
  return from_double(to, type_ == DType::kU64 ? static_cast<float>(bits_) : static_cast<float>(as_int()));
}

std::string to_text(const Scalar& value) {
  if (value.type() == DType::kBool) return value.as_bool() ? "true" : "false";
  if (value.type() == DType::kF64) return text("{}", value.as_double());
  if (is_float(value.type())) return text("{}", static_cast<float>(value.as_double()));
  return is_signed(value.type()) ? text("{}", value.as_int()) : text("{}", value.bits());
}

}  // namespace xlalite
