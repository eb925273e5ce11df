// Looking at the tensors on a cluster's border, for the debugging flags.
#pragma once

#include <span>

#include "ir/guards.h"
#include "jit/cluster.h"

namespace xlalite::runtime {

// Both throw InvalidInput if a numerics flag is set and a float tensor holds a NaN or an infinity.
void inspect_inputs(const Cluster& cluster, std::span<const ops::Argument> inputs);
void inspect_outputs(const Cluster& cluster, std::span<const ops::Argument> outputs);

}  // namespace xlalite::runtime
