// A kernel in one line, for reports.
#pragma once

#include <string>
#include <vector>

#include "ir/plan.h"

namespace xlalite::report {

// The kernel's first few ops, what it computes, and its results, as in `Exp, Sum: exp, reduce add -> f32[64]`. A size
// that the program sets as it runs is `?`.
std::string describe(const ir::Launch& launch, const ir::Plan& plan);

// Adds a line to the description of each kernel for each op whose result it computes, with that op's whole name. The
// last description is that of the plan's loops, if it has any, and gets the ops of the kernels that are inlined there.
std::vector<std::string> with_their_ops(std::vector<std::string> descriptions, const ir::Plan& plan);

}  // namespace xlalite::report
