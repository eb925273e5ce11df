// From CUDA C++ to a GPU's machine code. It needs NVRTC, but no GPU.
#pragma once

#include <string>

namespace xlalite::gpu {

struct Binary {
  std::string bytes;
  int spilled_bytes = 0;  // Of registers, over all kernels.
};

// As in 13000. Throws Unsupported if NVRTC cannot be loaded.
int nvrtc_version();

Binary compile(const std::string& source, int architecture);

}  // namespace xlalite::gpu
