// Machine code in this process.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "ir/routine.h"

namespace xlalite::runtime {

// Runs the points [begin, end) of the kernel's grid, counted in row-major order.
using KernelFunction = void(void* const* buffers, const int64_t* symbols, int64_t begin, int64_t end);

// One kernel, one routine, or the micro-kernels of one shape. A routine has only its function.
struct Code {
  KernelFunction* function = nullptr;
  std::string object = {};  // The file that it was linked from.
  std::span<const char> memory = {};
  std::map<std::string, std::shared_ptr<const Code>> callees = {};  // Its micro-kernels, by name.
};

// Routines have the form of kernels, and like those allocate nothing.
KernelFunction* routine_for(ir::Routine routine, DType type);

}  // namespace xlalite::runtime
