// Factorisations of matrices of any fixed order. Each halves its matrix until a routine can take the block, and joins
// the halves by a matrix product. All operands have one batch shape.
//
//   | L1    |   | x1 |   | b1 |       x1 = solve(L1, b1)
//   | M  L2 | * | x2 | = | b2 |       x2 = solve(L2, b2 - M * x1)
#pragma once

#include "ops/families/numbers.h"

namespace xlalite::ops {

Numbers adjoint_of(const Numbers& matrices);
Numbers product_of(const Numbers& a, const Numbers& b);

// These do what their small forms do (small_matrices.h).
Numbers cholesky_factor(const Numbers& a);
Numbers triangular_solution(const Numbers& a, const Numbers& b, bool is_lower);

}  // namespace xlalite::ops
