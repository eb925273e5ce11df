// Proofs from the ranges of axes and sizes. False means "not proved".
#pragma once

#include "ir/index.h"

namespace xlalite::ir {

bool is_non_negative(const Index& index);

// 0 <= index < extent.
inline bool is_within(const Index& index, const Index& extent) {
  return is_non_negative(index) && is_non_negative(extent - 1 - index);
}

// The least value of `index` while `axes` run over their ranges, if it is linear in them.
std::optional<Index> least_over(Index index, AxisSet axes);

}  // namespace xlalite::ir
