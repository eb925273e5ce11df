// Looking at the tensors on a cluster's border, for the debugging flags.
#pragma once

#include <span>

#include "graph/graph.h"
#include "ir/guards.h"

namespace xlalite::report {

// `border` is "_Arg" or "_Retval". Throws InvalidInput if a float tensor holds a NaN or an infinity.
void check_numerics(std::string_view cluster, const graph::Graph& function, std::string_view border,
                    std::span<const ir::Argument> tensors);

void print_outputs(std::string_view cluster, const graph::Graph& function, std::span<const ir::Argument> outputs);

}  // namespace xlalite::report
