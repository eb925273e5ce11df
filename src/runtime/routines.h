// Routines have the form of kernels, and like those allocate nothing.
#pragma once

#include "ir/plan.h"
#include "runtime/code.h"

namespace xlalite::runtime {

KernelFunction* routine_for(ir::Routine routine, DType type);
KernelFunction* top_k_for(DType type);

// The code of such a launch is a routine's, or is never called.
inline bool has_no_object(const ir::Launch& launch) {
  return launch.kernel.routine || launch.is_inlined || launch.host;
}
std::shared_ptr<const Code> code_without_object(const ir::Launch& launch);

}  // namespace xlalite::runtime
