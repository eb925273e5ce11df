// Routines have the form of kernels, and like those allocate nothing.
#pragma once

#include "runtime/code.h"

namespace xlalite::runtime {

KernelFunction* routine_for(ir::Routine routine, DType type);
KernelFunction* top_k_for(DType type);

}  // namespace xlalite::runtime
