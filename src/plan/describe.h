// A kernel in one line, for reports.
#pragma once

#include <string>

#include "plan/plan.h"

namespace xlalite::runtime {

// What the kernel computes and its arguments' element counts, as in `exp, reduce add: f32[4096] -> f32[64]`.
std::string describe(const passes::Launch& launch, const passes::Plan& plan);

}  // namespace xlalite::runtime
