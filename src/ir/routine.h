// The routines of the runtime that the tensor IR can call.
#pragma once

#include <string_view>

#include "base/dtype.h"
#include "ir/index.h"

namespace xlalite::ir {

enum class Routine : uint8_t {
  // The places of the k largest in each row, the first of equals first. It takes the rows, the maxima of their blocks
  // of kTopKBlock, and the sizes {length of a row, k}. The order among NaNs is arbitrary.
  kTopK,
  // Four normal floats from each row of four uniform ones, by the C library's functions, which TensorFlow calls too.
  kBoxMuller,
};
inline constexpr int64_t kTopKBlock = 256;

struct RoutineRow {
  Routine routine;
  std::string_view name;
  DType result_type;
  double cycles;                                 // For each element of its first operand.
  Index (*scratch_bytes)(const Indices& sizes);  // From the routine's last operand.
};

// In the order of the enumeration.
inline constexpr RoutineRow kRoutines[] = {
    // A whole row may qualify, and sorting the best needs room for them twice. A candidate has up to 16 bytes.
    {Routine::kTopK, "top_k", DType::kI32, 0.25, [](const Indices& sizes) { return (sizes.at(0) + sizes.at(1)) * 16; }},
    {Routine::kBoxMuller, "box_muller", DType::kF32, 25, [](const Indices&) { return Index(0); }},
};

inline const RoutineRow& row_of(Routine routine) { return kRoutines[static_cast<int>(routine)]; }

// Turns two uniform numbers into two normal ones.
void box_muller(float& first, float& second);

}  // namespace xlalite::ir
