// Math functions and conversions, written in the IR's own primitives so that they are inlined and vectorised.
// docs/numbers.md has their errors; tools/fit_math.sollya fits the polynomials.
#pragma once

#include "cpu/target.h"
#include "ir/expr.h"

namespace xlalite::cpu {

// `node` in simpler operations, or `node` itself. What is left and has no instruction goes to the C library.
ir::Expr expand_math(const ir::Expr& node, const Target& target);

// Any other node is returned as it is.
ir::Expr expand_circular(const ir::Expr& node);
// The same for lgamma and digamma.
ir::Expr expand_gamma(const ir::Expr& node, const Target& target);

}  // namespace xlalite::cpu
