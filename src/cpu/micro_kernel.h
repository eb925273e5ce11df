// The micro-kernel of all matrix products and convolutions: tile += sum of left[k] * right[k], over a list of blocks.
#pragma once

#include <llvm/IR/Module.h>

#include "cpu/target.h"
#include "runtime/multiply.h"

namespace xlalite::cpu {

// In the order of MicroKernels::functions.
std::vector<std::string> micro_kernel_names(const runtime::TileShape& shape, const ir::Machine& machine);

// Adds those functions, which have the type MicroKernel.
void emit_micro_kernels(llvm::Module& module, const runtime::TileShape& shape, const Target& target);

}  // namespace xlalite::cpu
