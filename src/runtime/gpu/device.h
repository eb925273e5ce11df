// The GPU that a call runs on.
#pragma once

#include "runtime/gpu/cuda_driver.h"
#include "runtime/pool.h"

namespace xlalite::runtime {

struct Gpu {
  // Throws std::bad_alloc.
  Memory allocate(size_t bytes) const {
    bytes = std::max<size_t>(bytes, 1);
    auto* address = static_cast<char*>(memory.take(bytes));
    if (address == nullptr) throw std::bad_alloc();
    return {address, {bytes, &memory}};
  }

  cuda::Target target;
  cuda::Stream stream;
  GpuMemory& memory;
};

}  // namespace xlalite::runtime
