// From the tensor IR to launches of kernels for a GPU (ir/gpu_geometry.h).
#pragma once

#include "schedule/schedule.h"

namespace xlalite::gpu {

// Throws Unsupported for a scan or a scatter.
schedule::Scheduled schedule(const schedule::Fusion& fusion);

}  // namespace xlalite::gpu
