// Complex numbers stay out of the IR: a lowering's value is two real tensors, which are interleaved only at a border.
#pragma once

#include "ops/control/list_values.h"

namespace xlalite::ops {

DType type_of(const Value& value);

// A real value is itself. A complex one gets a last axis of its two parts.
Tensor interleaved(const Value& value);
// The reverse, for a value of that type.
Value value_in(const Tensor& stored, DType type);

// The results of an op that has a complex input or output.
Values lower_complex_op(const graph::Node& node, const Values& inputs, Lowering& lowering);

}  // namespace xlalite::ops
