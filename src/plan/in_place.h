// Finds the outputs that can be computed in the memory of an input, and an order of the kernels that allows it.
#pragma once

#include <span>

#include "ir/plan.h"
#include "schedule/stitch.h"

namespace xlalite::plan {

// A kernel that overwrites an input comes after all checks, and after all other readers of that input. Beside the
// requests, this tries each output that is a scatter into an input.
std::vector<schedule::Fusion> with_overwrites(std::vector<schedule::Fusion> fusions, const ir::Graph& graph,
                                              std::span<const ir::Alias> alias_requests, const ir::Costs& costs);

}  // namespace xlalite::plan
