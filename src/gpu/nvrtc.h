// From CUDA C++ to a GPU's machine code. It needs NVRTC, but no GPU.
#pragma once

#include "runtime/cuda_driver.h"

namespace xlalite::gpu {

// The oldest GPUs that NVRTC 13 compiles for.
inline constexpr int kTuring = 75;

// That which compiles for the architecture, as in 13000. Throws Unsupported if NVRTC cannot be loaded.
int nvrtc_version(int architecture = kTuring);

runtime::cuda::Binary compile(const std::string& source, int architecture);

}  // namespace xlalite::gpu
