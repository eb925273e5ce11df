// A kernel in one line, for reports.
#pragma once

#include <string>

#include "ir/plan.h"

namespace xlalite::report {

// What the kernel computes and its arguments' element counts, as in `exp, reduce add: f32[4096] -> f32[64]`.
std::string describe(const ir::Launch& launch, const ir::Plan& plan);

}  // namespace xlalite::report
