// The gradients of convolutions. That of the input is also the transposed convolution.
#include <algorithm>
#include <cmath>

#include "ops/families/convolution.h"

namespace xlalite::ops {
namespace {

// With a stride, the places of the input fall into phases, by their remainder. Each phase is a convolution with no
// stride over some of the taps, so nothing is multiplied by an inserted zero. Phases with equally many taps are the
// columns of one product.
class TransposedConvolution {
 public:
  TransposedConvolution(const Convolution& conv, Tensor filter, Tensor gradient)
      : conv_(conv), filter_(std::move(filter)), gradient_(std::move(gradient)) {}

  Tensor result() {
    const Shape& input = conv_.window.input;
    const Shape shape = joined({part(input, 0, conv_.spatial_axes() + 1), {conv_.groups, conv_.inputs}});
    return reshaped(ir::map(shape, [&](const Indices& i) { return element(i, {}); }), input);
  }

 private:
  struct Phases {
    int64_t first;
    int64_t count;
    int64_t taps;
  };

  int64_t stride(size_t axis) const { return conv_.window.strides[axis + 1]; }
  // Counted from the last whole stride of the border.
  Index shifted(size_t axis, const Index& place) const {
    return place + floor_mod(conv_.window.before[axis + 1], stride(axis));
  }

  // `chosen` has the phases of the first axes.
  Expr element(const Indices& i, const std::vector<Phases>& chosen, const Expr& guard = ir::boolean(true)) {
    const size_t axis = chosen.size();
    if (std::ssize(chosen) == conv_.spatial_axes()) {
      Indices steps;
      Indices phases;
      for (size_t k = 0; k < axis; ++k) {
        steps.push_back(floor_div(shifted(k, i[k + 1]), stride(k)));
        phases.push_back(floor_mod(shifted(k, i[k + 1]), stride(k)) - chosen[k].first);
      }
      return load(product(chosen), joined({{i[0]}, steps, phases, tail(i, static_cast<int>(axis) + 1)}), guard);
    }
    const int64_t longer = conv_.taps[axis] % stride(axis);
    const int64_t taps = conv_.taps[axis] / stride(axis);
    const Expr is_longer = holds(longer - 1 - floor_mod(shifted(axis, i[axis + 1]), stride(axis)));
    const auto arm = [&](const Phases& phases, const Expr& condition) {
      if (phases.taps == 0 || phases.count == 0) return ir::constant(filter_.type(), 0);
      return element(i, inserted(chosen, static_cast<int>(axis), phases), guard & condition);
    };
    return select(is_longer, arm({0, longer, taps + 1}, is_longer),
                  arm({longer, stride(axis) - longer, taps}, ~is_longer));
  }

  // [batch, steps..., phases..., groups, inputs]
  Tensor product(const std::vector<Phases>& chosen) {
    const int spatial = conv_.spatial_axes();
    Shape steps;
    Shape phases;
    Shape taps;
    Shape padded_shape = gradient_.shape();
    Indices before(padded_shape.size());
    for (int axis = 0; axis < spatial; ++axis) {
      steps.push_back(conv_.op.dimension(ceil_div(shifted(axis, conv_.window.input[axis + 1]), stride(axis))));
      phases.emplace_back(chosen[axis].count);
      taps.emplace_back(chosen[axis].taps);
      padded_shape[axis + 1] = steps.back() + taps.back() - 1;
      before[axis + 1] = taps.back() - 1 - floor_div(conv_.window.before[axis + 1], stride(axis));
    }
    const Tensor padded = zero_padded(gradient_, before, padded_shape);
    const auto term = [&](const Indices& i, const Indices& r) {
      Indices cell;
      Indices tap;
      for (int axis = 0; axis < spatial; ++axis) {
        cell.push_back(i[1 + axis] + r[axis]);
        tap.push_back((taps[axis] - 1 - r[axis]) * stride(axis) + i[1 + spatial + axis] + chosen[axis].first);
      }
      const Index& group = i[1 + 2 * spatial];
      return padded(joined({{i[0]}, cell, {group * conv_.outputs + r.back()}})) *
             filter_(conv_.filter_position(tap, group, i.back(), r.back()));
    };
    return ir::reduce(Op::kAdd, joined({{gradient_.dim(0)}, steps, phases, {conv_.groups, conv_.inputs}}),
                      joined({taps, {conv_.outputs}}), term);
  }

  const Convolution& conv_;
  Tensor filter_;
  Tensor gradient_;
};

Tensor gradient_for(OpContext& op, const Convolution& conv) {
  op.require_equal(conv.output_shape(), op.input(2).shape(), "the shapes of the result and of its gradient");
  op.require(op.is_standalone() || op.assume_elements(tail(conv.output_shape(), 1)), "the result {} is empty",
             conv.output_shape());
  return converted(op.input(2), accumulation_type(op.output_type()));
}

// We and TensorFlow multiply by the zeros of borders and strides in different places, which only a number that is not
// finite can show.
void check_factor(OpContext& op, const Convolution& conv, const Tensor& factor) {
  if (std::ranges::max(conv.taps) > 1 || std::ranges::max(conv.window.strides) > 1)
    check_ordinary_below(op, factor, INFINITY);
}

Results input_gradient(OpContext& op) {
  Shape input = op.shape(0);
  // Conv2DBackpropInput takes the two sizes of the image alone, too.
  if (input.size() == 2 && op.node().op.starts_with("Conv2D"))
    input = {op.input(2, 4).dim(0), input[0], input[1], op.input(1, 4).dim(2)};
  const Convolution conv(op, input, op.input(1).shape());
  const Tensor gradient = gradient_for(op, conv);
  check_factor(op, conv, op.input(1));
  return converted(TransposedConvolution(conv, converted(op.input(1), gradient.type()), gradient).result(),
                   op.output_type());
}

// out[t..., g, i, o] = sum over b and p... of x[b, cell(p, t)..., g, i] * gradient[b, p..., g, o]
Results filter_gradient(OpContext& op) {
  const Shape filter = op.shape(1);
  const Convolution conv(op, op.input(0).shape(), filter);
  const Tensor gradient = gradient_for(op, conv);
  const Tensor x = conv.padded(converted(op.input(0), gradient.type()));
  const int spatial = conv.spatial_axes();
  if (spatial == 3) {  // In two dimensions, TensorFlow pads as we do.
    check_factor(op, conv, op.input(0));
    check_factor(op, conv, gradient);
  }
  const auto term = [&](const Indices& i, const Indices& r) {
    const Index& group = i[spatial];
    return x(joined({{r[0]}, conv.cell(tail(r, 1), i), {group * conv.inputs + i[spatial + 1]}})) *
           gradient(joined({r, {group * conv.outputs + i.back()}}));
  };
  const Shape shape = joined({{conv.taps.begin(), conv.taps.end()}, {conv.groups, conv.inputs, conv.outputs}});
  return converted(reshaped(ir::reduce(Op::kAdd, shape, part(gradient.shape(), 0, spatial + 1), term), filter),
                   op.output_type());
}

constexpr OpRule kConvolutionGradientOps[] = {
    convolution_rule("Conv2DBackpropFilter", filter_gradient, {1}),
    with_rare_values(convolution_rule("Conv2DBackpropInput", input_gradient, {0})),
    with_rare_values(convolution_rule("Conv3DBackpropFilterV2", filter_gradient, {1})),
    with_rare_values(convolution_rule("Conv3DBackpropInputV2", input_gradient, {0})),
    convolution_rule("DepthwiseConv2dNativeBackpropFilter", filter_gradient, {1}),
    with_rare_values(convolution_rule("DepthwiseConv2dNativeBackpropInput", input_gradient, {0})),
};

}  // namespace

std::span<const OpRule> convolution_gradient_ops() { return kConvolutionGradientOps; }

}  // namespace xlalite::ops
