// Keeps complex numbers out of the IR. In a lowering a complex value is two real tensors, which are interleaved only
// where it enters or leaves the program.
#pragma once

#include "ops/control/list_values.h"

namespace xlalite::ops {

DType type_of(const Value& value);

// Gives the value as it lies in memory. A complex one gets a last axis for its two parts, and a real one is unchanged.
Tensor interleaved(const Value& value);
// Does the reverse, for a value of that type.
Value value_in(const Tensor& stored, DType type);

// Lowers an op that has a complex input or output.
Values lower_complex_op(const graph::Node& node, const Values& inputs, Lowering& lowering);

}  // namespace xlalite::ops
