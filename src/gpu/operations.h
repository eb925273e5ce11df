// Scalar operations as CUDA C++. The element types have the IR's names there (prelude.h).
#pragma once

#include <span>
#include <string>

#include "ir/expr.h"

namespace xlalite::gpu {

std::string constant_text(Scalar value);

// `operands` are names, and `type` is that of the last.
std::string operation_text(ir::Op op, DType type, DType result, std::span<const std::string> operands);

}  // namespace xlalite::gpu
