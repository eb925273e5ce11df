#pragma once

#include "ops/core/helpers.h"

namespace xlalite::ops {

// `tensor` with each of `rows` folded into the row that its index names. A bad index falls back.
Tensor with_rows(OpContext& op, const Tensor& tensor, const Tensor& indices, const Tensor& rows, Op fold);

}  // namespace xlalite::ops
