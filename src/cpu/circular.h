// The trigonometric functions and their inverses, for targets with a true fused multiply-add.
#pragma once

#include "ir/expr.h"

namespace xlalite::cpu {

// Any other node is returned as it is.
ir::Expr expand_circular(const ir::Expr& node);

}  // namespace xlalite::cpu
