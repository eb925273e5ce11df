// Makes a host call a statement of a program.
#pragma once

#include "ops/control/program_builder.h"
#include "ops/core/host_calls.h"

namespace xlalite::ops {

// `readers` counts those of each result. Throws Unsupported where the call is better, or only possible, as a step
// between programs. `known` is empty, or has the shapes of the results.
Values lower_host_call(const graph::Node& node, Values inputs, std::span<const int> readers, const HostShapes* shapes,
                       ProgramBuilder& builder, Lowering& lowering, const std::vector<Shape>& known = {});

}  // namespace xlalite::ops
