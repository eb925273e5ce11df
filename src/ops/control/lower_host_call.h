// Makes a host call a statement of a program.
#pragma once

#include "ops/control/program_builder.h"
#include "ops/core/host_calls.h"

namespace xlalite::ops {

// Adds the statement, and gives its results. `readers` has the number of readers of each result, and `known` is empty
// or has their shapes. Throws Unsupported if the call must be a step of its own, or is faster as one.
Values lower_host_call(const graph::Node& node, Values inputs, std::span<const int> readers, const HostShapes* shapes,
                       ProgramBuilder& builder, Lowering& lowering, const std::vector<Shape>& known = {});

}  // namespace xlalite::ops
