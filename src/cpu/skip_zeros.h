// The micro-kernels that leave out the zeros of the left operand, as a ReLU or a one-hot encoding makes them.
#pragma once

#include <llvm/IR/Module.h>

#include "cpu/target.h"
#include "runtime/multiply.h"

namespace xlalite::cpu {

inline constexpr const char* kFindNonzeros = "find_nonzeros";
inline constexpr const char* kSkipZeros = "skip_zeros";

// Adds the two functions that runtime::MicroKernels describes.
void emit_skipping_kernels(llvm::Module& module, const runtime::MicroKernels& kernels, const Target& target);

}  // namespace xlalite::cpu
