// The GPU that a call runs on.
#pragma once

#include "runtime/cuda_driver.h"
#include "runtime/pool.h"

namespace xlalite::runtime {

struct Device {
  // Throws std::bad_alloc.
  Block allocate(size_t bytes) const {
    bytes = std::max<size_t>(bytes, 1);
    auto* address = static_cast<char*>(memory.take(bytes));
    if (address == nullptr) throw std::bad_alloc();
    return {address, {bytes, &memory}};
  }

  gpu::Target target;
  gpu::Stream stream;
  DeviceMemory& memory;
};

}  // namespace xlalite::runtime
