// From the tensor IR to launches of kernels for a GPU (geometry.h).
#pragma once

#include "plan/plan.h"
#include "rewrite/passes.h"
#include "schedule/schedule.h"

namespace xlalite::gpu {

// Throws Unsupported for a scan or a scatter.
passes::Scheduled schedule(const passes::Group& group);

// The same, and for a check: its outcome could be read only by waiting for the device.
passes::Plan plan(const ir::Graph& graph, std::span<const passes::Overwrite> wishes, const passes::Trace& trace);

}  // namespace xlalite::gpu
