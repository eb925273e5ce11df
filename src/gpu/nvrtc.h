// From CUDA C++ to a GPU's machine code. It needs NVRTC, but no GPU.
#pragma once

#include "runtime/gpu/cuda_driver.h"

namespace xlalite::gpu {

// The oldest GPUs that NVRTC 13 compiles for.
inline constexpr int kTuring = 75;

// That which compiles for the architecture, as in 13000. Throws GpuError if NVRTC cannot be loaded.
int nvrtc_version(int architecture = kTuring);

// A GPU that NVRTC does not know gets PTX, for the newest one before it that NVRTC knows. Throws GpuError.
runtime::cuda::Binary compile(const std::string& source, int architecture);

}  // namespace xlalite::gpu
