// What pooling and its gradients share.
#pragma once

#include "ops/families/window.h"

namespace xlalite::ops {

// The window that the attributes `ksize` and `strides` describe.
Window pooling_window(OpContext& op, const Shape& input);
// The same for the V2 ops, which take both as their last two inputs.
Window pooling_window_v2(OpContext& op, const Shape& input);

// TensorFlow's own kernels take no other windows, or only with oneDNN.
std::string refuse_other_windows(const graph::Node& node);

}  // namespace xlalite::ops
