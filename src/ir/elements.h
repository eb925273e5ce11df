// The types that the micro-kernel multiplies.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/dtype.h"

namespace xlalite::ir {

struct Elements {
  bool operator==(const Elements&) const = default;

  DType type;  // Of the sums. Both operands are widened to it.
  DType left;
  DType right;
  // The neighbours along the depth that one instruction multiplies and adds in each lane. Those of the left operand
  // fill a lane.
  int terms = 1;
};

inline constexpr Elements kBytePairs = {DType::kI32, DType::kI16, DType::kI8, 2};
inline constexpr Elements kMixedBytes = {DType::kI32, DType::kU8, DType::kI8, 4};
inline constexpr Elements kSignedBytes = {DType::kI32, DType::kI8, DType::kI8, 4};
inline constexpr Elements kBFloat16Pairs = {DType::kF32, DType::kBF16, DType::kBF16, 2};

// Those with the most terms come first.
inline constexpr Elements kProductElements[] = {
    kMixedBytes,
    kSignedBytes,
    kBytePairs,
    kBFloat16Pairs,
    {DType::kF32, DType::kF32, DType::kF32},
    {DType::kF32, DType::kF32, DType::kBF16},
    {DType::kF32, DType::kF32, DType::kF16},
    {DType::kF32, DType::kF32, DType::kI8},
    {DType::kF64, DType::kF64, DType::kF64},
    {DType::kI32, DType::kI32, DType::kI32},
    {DType::kI64, DType::kI64, DType::kI64},
};

// For sets of those rows.
constexpr uint32_t bit_of(const Elements& elements) {
  return 1U << (std::ranges::find(kProductElements, elements) - kProductElements);
}

}  // namespace xlalite::ir
