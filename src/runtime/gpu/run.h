// One run of an executable on a GPU. It only puts work on the stream.
#pragma once

#include "ir/guards.h"
#include "runtime/executable.h"
#include "runtime/gpu/device.h"
#include "runtime/placement.h"

namespace xlalite::runtime {

// An argument that has data is on the CPU, and goes to the device if a kernel reads it. Outputs that the CPU can
// compute stay there. Throws before any input is overwritten, unless the driver fails.
void run_on_gpu(const Executable& executable, const Gpu& device, std::span<const ir::Argument> arguments,
                std::span<const void* const> addresses, const Dims& symbols, OutputAllocator& caller);

}  // namespace xlalite::runtime
