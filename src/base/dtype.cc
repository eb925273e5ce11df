#include "base/dtype.h"

#include <bit>

namespace xlalite {
namespace {

struct TypeInfo {
  std::string_view name;
  int size;
};

// In the order of DType.
constexpr TypeInfo kTypes[] = {{"bool", 1}, {"i8", 1},     {"i16", 2}, {"i32", 4},  {"i64", 8},  {"u8", 1},
                               {"u16", 2},  {"u32", 4},    {"u64", 8}, {"f16", 2},  {"bf16", 2}, {"f32", 4},
                               {"f64", 8},  {"opaque", 0}, {"c64", 8}, {"c128", 16}};

DType as_wide_as(DType type, DType narrowest) {
  return static_cast<DType>(static_cast<int>(narrowest) + std::countr_zero(static_cast<unsigned>(size_of(type))));
}

}  // namespace

int size_of(DType type) { return kTypes[static_cast<int>(type)].size; }
DType signed_type(DType type) { return as_wide_as(type, DType::kI8); }
DType unsigned_type(DType type) { return as_wide_as(type, DType::kU8); }
std::string to_text(DType type) { return std::string(kTypes[static_cast<int>(type)].name); }

std::optional<DType> dtype_named(std::string_view name) {
  for (const TypeInfo& info : kTypes) {
    if (info.name == name) return static_cast<DType>(&info - kTypes);
  }
  return std::nullopt;
}

}  // namespace xlalite
