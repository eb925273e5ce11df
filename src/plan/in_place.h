// Finds the outputs that can be computed in the memory of an input, and an order of the kernels that allows it.
#pragma once

#include <span>

#include "schedule/stitch.h"

namespace xlalite::passes {

struct Overwrite {
  int output;
  int input;
};

// A kernel that overwrites an input comes after all checks, and after all other readers of that input. Beside the
// wishes, this tries each output that is a scatter into an input.
std::vector<Group> with_overwrites(std::vector<Group> groups, const ir::Graph& graph,
                                   std::span<const Overwrite> wishes);

}  // namespace xlalite::passes
