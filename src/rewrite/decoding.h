// How a matrix is made of what is stored: by views, casts, scales, and fields of bits.
#pragma once

#include "ir/tensor.h"

namespace xlalite::rewrite {

// Expressions for the element that `read` loads. The first is `read`, and each next one looks through more large maps.
std::vector<ir::Expr> decodings_of(const ir::Expr& read);

// The bytes of all tensors that it loads from.
double bytes_behind(const ir::Expr& element);

// The same value. Where integer operations take a field of bits out of a byte, two shifts of an i32 do that, since x86
// has no shifts of bytes.
ir::Expr with_plain_fields(const ir::Expr& element);

}  // namespace xlalite::rewrite
