// Factorisations of small matrices, unrolled into maps with the batch innermost. All operands have one batch shape.
#pragma once

#include "ops/families/numbers.h"

namespace xlalite::ops {

// The code grows with the square of the order.
inline constexpr int64_t kMostUnrolledOrder = 12;
inline constexpr int64_t kMostPivotedOrder = 8;

inline Shape batch_shape(const Numbers& matrices) { return part(matrices.shape(), 0, matrices.rank() - 2); }

// The lower L of a = L * adjoint(L). Where a matrix is not positive definite, its diagonal gets a 0.
Numbers small_cholesky(const Numbers& a);
// The x of a * x = b. What `a` has beyond its triangle is not read.
Numbers small_triangular_solve(const Numbers& a, const Numbers& b, bool is_lower);

// Gaussian elimination, with the first of the largest elements of a column as its pivot. For real numbers, each
// operation is one of TensorFlow's, so a pivot is 0 just where it is 0 there.
class Elimination {
 public:
  // `right_sides` may be null.
  Elimination(const Numbers& a, const Numbers& right_sides);

  // For a member of the flat batch.
  Number pivot(int place, const Index& member) const { return rows_[place]({place, member}); }
  Expr sign_of_order(const Index& member) const { return sign_({member}); }
  Numbers solution() const;

 private:
  void eliminate(int column);

  Shape batch_;
  std::vector<Numbers> rows_;  // Each [columns, batch]. In the end their first columns are upper triangular.
  Tensor sign_;
};

}  // namespace xlalite::ops
