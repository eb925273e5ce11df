// The routines that the IR can call. They have the form of kernels, and like those allocate nothing.
#pragma once

#include "cpu/jit.h"

namespace xlalite::runtime {

cpu::KernelFunction* routine_for(ir::Routine routine, DType type);

}  // namespace xlalite::runtime
