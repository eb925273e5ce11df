// What a convolution and its two gradients share. Channels come last, and half types sum in f32.
#pragma once

#include "ops/families/window.h"

namespace xlalite::ops {

// Each of `groups` takes `inputs` channels to `outputs` channels. A depthwise convolution has one input in each.
class Convolution {
 public:
  Convolution(OpContext& op, const Shape& input, const Shape& filter);

  int spatial_axes() const { return static_cast<int>(taps.size()); }
  Shape output_shape() const { return joined({part(window.output, 0, spatial_axes() + 1), {groups * outputs}}); }
  Indices filter_position(const Indices& tap, const Index& group, const Index& input, const Index& output) const;
  // The input with its border, and the place in that of a tap of the window at `place`.
  Tensor padded(const Tensor& x) const;
  Indices cell(const Indices& place, const Indices& tap) const;

  OpContext& op;
  bool is_depthwise;
  Dims taps;
  Dims dilations;  // For each axis of the input.
  Window window;
  Index inputs;
  Index groups;
  Index outputs;
};

// `tensor` with `before` zeros in front of each axis, and as many behind as make it `shape`.
Tensor zero_padded(const Tensor& tensor, const Indices& before, const Shape& shape);

std::string refuse_other_convolutions(const graph::Node& node);

constexpr OpRule convolution_rule(std::string_view name, Results (*lower)(OpContext&), InputSet sizes = {}) {
  return {name, kNoCategory, kFloats, lower, Work::kHeavy, sizes, {}, refuse_other_convolutions};
}

}  // namespace xlalite::ops
