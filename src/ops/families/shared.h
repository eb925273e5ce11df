// What one family of ops lends to another.
#pragma once

#include "ops/core/helpers.h"

namespace xlalite::ops {

inline constexpr TypeSet kUpToF32 = kHalves | TypeSet{DType::kF32};

inline constexpr double kSeluScale = 1.0507009873554805;
inline constexpr double kSeluScaledAlpha = 1.7580993408473768;

// TensorFlow generates many of its point-wise kernels for GPUs with MLIR, from other formulas than Eigen's. It has
// Eigen's for bfloat16.
template <Results (*kOfEigen)(OpContext&), Results (*kGenerated)(OpContext&)>
Results eigen_or_generated(OpContext& op) {
  return op.is_for_gpu() && op.input(0).type() != DType::kBF16 ? kGenerated(op) : kOfEigen(op);
}

// Eigen's plain maximum or minimum, for kMaxNumber or kMinNumber. It skips a NaN in b, and on a GPU one in a too,
// unless the type is a half one.
inline Expr eigen_extreme(const OpContext& op, Op which, const Expr& a, const Expr& b) {
  const Expr extreme = ir::apply(which, {a, b});
  return op.is_for_gpu() && is_float(a.type()) && !is_half(a.type()) ? select(is_nan(a), b, extreme) : extreme;
}

// In f32.
struct Moments {
  Tensor mean;
  Tensor variance;
};

// Over `axes`, which must ascend, in one pass over memory.
Moments moments_of(const Tensor& x, const Axes& axes);

inline Expr inverse_deviation(const OpContext& op, const Expr& variance) {
  return ir::apply(Op::kRsqrt, {variance + op.attribute<double>("epsilon")});
}

// The row of an op whose results have sizes from its data.
constexpr OpRule finding_sizes(std::string_view name, TypeSet types, Results (*lower)(OpContext&), InputSet sizes = {},
                               std::string (*refusal)(const graph::Node&) = nullptr) {
  return {.name = name,
          .categories = kNoCategory,
          .types = types,
          .lower = lower,
          .sizes = sizes,
          .refusal = refusal,
          .finds_sizes = true};
}

// The elements in one row, in their order.
inline Tensor flattened(const Tensor& tensor) { return reshaped(tensor, {element_count(tensor.shape())}); }

// The result of ir::Routine::kDistinctKeys for a vector of i64.
class DistinctKeys {
 public:
  DistinctKeys(OpContext& op, const Tensor& keys);

  Expr total() const { return parts_({0, 0}); }
  // For the key at a place.
  Expr number(const Index& place) const { return part(0, place); }
  Expr earlier_equals(const Index& place) const { return part(1, place); }
  // For the key with a number.
  Expr first_place(const Index& number) const { return part(2, number); }
  Expr count(const Index& number) const { return part(3, number); }

 private:
  Expr part(int which, const Index& at) const { return parts_({0, 1 + length_ * which + at}); }

  Index length_;
  Tensor parts_;
};

// The places of the k largest in each row of a matrix, in i32.
Tensor places_of_largest(OpContext& op, const Tensor& keys, const Index& k);

// A DynamicStitch of any indices.
Results stitched_by_data(OpContext& op);

// How many of the keys name each of that many rows, in i64. Other keys are left out.
Tensor counts_in_rows(const Tensor& keys, const Index& rows);
// Where each run of these lengths starts, and last where they all end.
Tensor splits_of(const Tensor& lengths);
// For each of that many places, the run that holds it.
Tensor runs_of_places(const Tensor& splits, const Index& places);

// The counts of `values` in the bins of each of `rows`, with the size, the weights and the attributes of a Bincount.
Tensor binned(OpContext& op, const Tensor& values, const Tensor& weights, const Index& bins, const Index& rows,
              const std::function<Expr(const Index& place)>& row_of);

// `tensor` with each of `rows` folded into the row that its index names. A bad index falls back.
Tensor with_rows(OpContext& op, const Tensor& tensor, const Tensor& indices, const Tensor& rows, Op fold);

}  // namespace xlalite::ops
