#include "ops/families/convolution.h"

#include <algorithm>

namespace xlalite::ops {
namespace {

bool names(const graph::Node& node, std::string_view part) { return node.op.find(part) != std::string::npos; }

Dims taps_of(OpContext& op, const Shape& input, const Shape& filter) {
  const size_t rank = names(op.node(), "3D") ? 5 : 4;
  op.require(input.size() == rank && filter.size() == rank, "the shapes {} and {} must have rank {}", input, filter,
             rank);
  op.require(op.assume_elements(filter) && op.assume_elements(tail(input, op.is_standalone() ? rank - 1 : 1)),
             "the image {} or the filter {} is empty", input, filter);
  op.require(!may_fall_back_to_onednn(op) || op.assume_elements({input[0]}),
             "oneDNN has a shape of its own for an empty batch");
  Dims taps;
  for (size_t axis = 0; axis + 2 < rank; ++axis) taps.push_back(op.assumptions().pin(filter[axis]));
  return taps;
}

Window window_of(OpContext& op, const Shape& input, const Dims& taps, const Dims& dilations) {
  op.require(dilations.size() == input.size(), "there are {} dilations for the shape {}", dilations.size(), input);
  Dims sizes(input.size(), 1);
  for (size_t axis = 0; axis < taps.size(); ++axis) sizes[axis + 1] = (taps[axis] - 1) * dilations[axis + 1] + 1;
  return {op, input, sizes, op.attribute<Dims>("strides")};
}

// out[b, p..., g, o] = sum over t... and i of x[b, cell(p, t)..., g, i] * filter[t..., g, i, o]
Results convolve(OpContext& op) {
  const DType type = op.input(0).type();
  const Tensor filter = converted(op.input(1), accumulation_type(type));
  const Convolution conv(op, op.input(0).shape(), filter.shape());
  const Tensor x = conv.padded(converted(op.input(0), filter.type()));
  const int spatial = conv.spatial_axes();
  const auto term = [&](const Indices& i, const Indices& r) {
    const Indices tap = part(r, 0, spatial);
    const Index& group = i[spatial + 1];
    return x(joined({{i[0]}, conv.cell(tail(i, 1), tap), {group * conv.inputs + r.back()}})) *
           filter(conv.filter_position(tap, group, r.back(), i.back()));
  };
  const Shape shape = joined({part(conv.window.output, 0, spatial + 1), {conv.groups, conv.outputs}});
  const Tensor sum = ir::reduce(Op::kAdd, shape, joined({{conv.taps.begin(), conv.taps.end()}, {conv.inputs}}), term);
  return converted(reshaped(sum, conv.output_shape()), type);
}

constexpr OpRule kConvolutionOps[] = {
    convolution_rule("Conv2D", convolve),
    convolution_rule("Conv3D", convolve),
    convolution_rule("DepthwiseConv2dNative", convolve),
};

}  // namespace

Convolution::Convolution(OpContext& op, const Shape& input, const Shape& filter)
    : op(op),
      is_depthwise(names(op.node(), "Depthwise")),
      taps(taps_of(op, input, filter)),
      dilations(op.attribute<Dims>("dilations", Dims(input.size(), 1))),
      window(window_of(op, input, taps, dilations)),
      inputs(is_depthwise ? 1 : filter[taps.size()]),
      groups(is_depthwise ? input.back() : 1),
      outputs(filter.back()) {
  // TensorFlow has groups in no other kernel. Channels that are left open are meant to be those of the filter.
  const bool may_have_groups = op.node().op == "Conv2D" && op.assumptions().specializes(input.back());
  if (may_have_groups ? op.are_equal(input.back(), filter[taps.size()])
                      : op.assume_equal(input.back(), filter[taps.size()]))
    return;
  op.require(may_have_groups, "the input {} and the filter {} differ in their channels", input, filter);
  const int64_t count = op.assumptions().pin(input.back()) / op.assumptions().pin(inputs);
  op.require(count > 0 && op.assume_equal(inputs * count, input.back()) && op.assumptions().pin(outputs) % count == 0,
             "the channels of {} and {} make no whole groups", input, filter);
  groups = count;
  inputs = example(inputs);
  outputs = example(outputs) / count;
}

Indices Convolution::filter_position(const Indices& tap, const Index& group, const Index& input,
                                     const Index& output) const {
  return joined({tap, is_depthwise ? Indices{group, output} : Indices{input, group * outputs + output}});
}

Tensor Convolution::padded(const Tensor& x) const {
  if (op.attribute<std::string>("padding") == "VALID" || ir::is_empty(window.output)) return x;
  Shape shape = x.shape();
  for (int axis = 1; axis <= spatial_axes(); ++axis)
    shape[axis] = op.dimension(((window.output[axis] - 1) * window.strides[axis] + window.sizes[axis]) *
                               op.has_elements({window.output[axis]}));
  // We store the border and TensorFlow does not. A dilation or a padding can make it far larger than the image.
  constexpr int64_t kNarrow = 64;
  constexpr int64_t kMostGrowth = 16;
  constexpr int64_t kFewElements = 1 << 24;
  const auto is_wide = [](int64_t size) { return size > kNarrow; };
  if (!op.is_standalone() &&
      (std::ranges::any_of(window.sizes, is_wide) ||
       std::ranges::any_of(op.attribute<Dims>("explicit_paddings", Dims()), is_wide)) &&
      !op.assume_non_negative(kFewElements + kMostGrowth * element_count(x.shape()) - element_count(shape)))
    throw Unsupported("the padded input of shape {} is mostly padding", shape);
  return zero_padded(x, window.before, shape);
}

Indices Convolution::cell(const Indices& place, const Indices& tap) const {
  Indices at;
  for (int axis = 0; axis < spatial_axes(); ++axis)
    at.push_back(place[axis] * window.strides[axis + 1] + tap[axis] * dilations[axis + 1]);
  return at;
}

Tensor zero_padded(const Tensor& tensor, const Indices& before, const Shape& shape) {
  if (shape == tensor.shape() && before == Indices(before.size())) return tensor;
  return ir::map(shape, [&](Indices i) {
    for (size_t axis = 0; axis < i.size(); ++axis) i[axis] = i[axis] - before[axis];
    return element_or(tensor, i, ir::constant(tensor.type(), 0));
  });
}

std::string refuse_other_convolutions(const graph::Node& node) {
  if (has_channels_first(node)) return "its channels come first";
  const auto is_spatial = [](const Dims& numbers) {
    constexpr int64_t kLargest = INT32_MAX;
    return numbers.size() > 2 && numbers.front() == 1 && numbers.back() == 1 && std::ranges::min(numbers) > 0 &&
           std::ranges::max(numbers) < kLargest;
  };
  const auto strides = node.attribute<Dims>("strides");
  const auto dilations = node.attribute<Dims>("dilations", Dims{1, 1, 1});
  if (!is_spatial(strides) || !is_spatial(dilations)) return "its strides or dilations are not those of an image";
  if (std::ranges::max(dilations) > 1 && !node.op.ends_with("Conv2D")) return "TensorFlow has no dilation in this op";
  if (names(node, "Depthwise") && strides[1] != strides[2]) return "its two strides differ";
  const auto paddings = node.attribute<Dims>("explicit_paddings", Dims());
  if (paddings.empty()) return "";
  const bool pads_image = paddings.size() == 8 && std::ranges::min(paddings) >= 0 &&
                          std::max({paddings[0], paddings[1], paddings[6], paddings[7]}) == 0;
  return pads_image && node.attribute<std::string>("padding") == "EXPLICIT" ? ""
                                                                            : "its padding is not that of an image";
}

std::span<const OpRule> convolution_ops() { return kConvolutionOps; }

}  // namespace xlalite::ops
