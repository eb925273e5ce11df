// Finds the outputs that can be computed in the memory of an input, and an order of the kernels that allows it.
#pragma once

#include <span>

#include "ir/plan.h"
#include "schedule/stitch.h"

namespace xlalite::plan {

// Lets kernels write their results over inputs. It tries the requested pairs, and each output that is a scatter into an
// input. Such a kernel must come after all checks and after all other readers of that input, so this also reorders the
// kernels. With a request to put `next` in the place of `v`,
//
//   next  = map [i] v[i] - g[i]
//   total = reduce add [] [i] v[i]
// becomes
//   total = reduce add [] [i] v[i]
//   next  = map [i] v[i] - g[i]        which may overwrite v
std::vector<schedule::Fusion> with_overwrites(std::vector<schedule::Fusion> fusions, const ir::Graph& graph,
                                              std::span<const ir::Alias> alias_requests, const ir::Costs& costs);

}  // namespace xlalite::plan
