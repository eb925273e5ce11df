// The micro-kernel of all matrix products and convolutions: tile += sum of left[k] * right[k], over a list of blocks.
#pragma once

#include <llvm/IR/Module.h>

#include "cpu/target.h"
#include "runtime/multiply.h"

namespace xlalite::cpu {

std::string micro_kernel_name(int rows);

// Adds a function of the type MicroKernel for each number of rows that the registers hold.
void emit_micro_kernels(llvm::Module& module, const runtime::TileShape& shape, const Target& target);

}  // namespace xlalite::cpu
