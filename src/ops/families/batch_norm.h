// What batch normalisation shares with the other normalisations.
#pragma once

#include "ops/core/helpers.h"

namespace xlalite::ops {

// In f32.
struct Moments {
  Tensor mean;
  Tensor variance;
};

// Over `axes`, which must ascend, in one pass over memory.
Moments moments_of(const Tensor& x, const Axes& axes);

}  // namespace xlalite::ops
