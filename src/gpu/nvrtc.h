// From CUDA C++ to a GPU's machine code. It needs NVRTC, but no GPU.
#pragma once

#include "runtime/cuda_driver.h"

namespace xlalite::gpu {

// As in 13000. Throws Unsupported if NVRTC cannot be loaded.
int nvrtc_version();

runtime::cuda::Binary compile(const std::string& source, int architecture);

}  // namespace xlalite::gpu
