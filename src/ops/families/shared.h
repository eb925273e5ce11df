// What one family of ops lends to another.
#pragma once

#include "ops/core/helpers.h"

namespace xlalite::ops {

inline constexpr TypeSet kUpToF32 = kHalves | TypeSet{DType::kF32};

inline constexpr double kSeluScale = 1.0507009873554805;
inline constexpr double kSeluScaledAlpha = 1.7580993408473768;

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

// `tensor` with each of `rows` folded into the row that its index names. A bad index falls back.
Tensor with_rows(OpContext& op, const Tensor& tensor, const Tensor& indices, const Tensor& rows, Op fold);

}  // namespace xlalite::ops
