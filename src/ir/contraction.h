// Recognises a sum of two factors multiplied, such as a matrix product or a convolution:
//
//   out = reduce add [b, i, j] [k] left[b, i, k] * right[b, k, j]
//
// Every way to run a product starts from this description, and only decides whether the product suits it.
#pragma once

#include <optional>

#include "ir/tensor.h"

namespace xlalite::ir {

struct Contraction {
  enum class Role : uint8_t {
    kBatch,   // An axis of the result on which both factors depend,
    kRow,     // only the left one,
    kColumn,  // or only the right one.
    kDepth,   // A reduced axis on which the right factor depends.
    kOther,
  };

  Role role_of(const Index& axis) const;
  // Those with that role and an extent other than 1.
  Indices axes(Role role) const;
  Contraction transposed() const { return {tensor, right, left, is_live}; }
  bool multiplies_loads() const { return left->op == Op::kLoad && right->op == Op::kLoad; }

  Tensor tensor;
  Expr left;
  Expr right;
  Expr is_live;  // Where it is false, a term is zero, or nothing reads its result.
};

std::optional<Contraction> contraction_of(const Tensor& tensor);

inline bool depends_on(const Expr& expr, const Index& axis) { return (expr->axes & axis.axes()) != 0; }

}  // namespace xlalite::ir
