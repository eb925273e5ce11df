// Finds how a matrix is made of what is stored: by views, casts, scales, and fields of bits.
#pragma once

#include "ir/tensor.h"

namespace xlalite::rewrite {

// Lists expressions for the element that `read` loads. The first is `read`, and each next one looks through more large
// maps.
std::vector<ir::Expr> decodings_of(const ir::Expr& read);

// Adds up the bytes of all tensors that the element loads from.
double bytes_behind(const ir::Expr& element);

// Rewrites the integer operations that take a field of bits out of a byte as operations on an i32, since x86 has no
// shifts of bytes. A field with a sign takes two shifts, and one without takes a shift and a mask. For q of type i8,
//
//   cast(f32, shift_right(q[k], 4))
// becomes
//   cast(f32, shift_right(shift_left(cast(i32, q[k]), 24), 28))
ir::Expr with_plain_fields(const ir::Expr& element);

}  // namespace xlalite::rewrite
