// Batch normalisation, and its gradient.
#include <cmath>

#include "ops/core/kernel_behaviour.h"
#include "ops/families/shared.h"

namespace xlalite::ops {
namespace {

constexpr int kSideInput = 5;

// In training, cuDNN hands the gradient this in the place of the variance. Either op may be TensorFlow's.
bool passes_precision(const OpContext& op) { return op.is_for_gpu() && op.attribute<bool>("is_training"); }

Tensor precision_of(const OpContext& op, const Tensor& variance) {
  return ir::map(variance.shape(), [&](const Indices& c) { return inverse_deviation(op, variance(c)); });
}

// The outputs are the result, the new running moments, the moments that were used, and an unused scalar.
Results batch_norm(OpContext& op) {
  const Tensor& x = op.input(0);
  op.require(x.rank() == 4 || x.rank() == 5, "the input of shape {} must have rank 4 or 5", x.shape());
  const int channel = channel_axis(op, x);
  const Shape channels = {x.dim(channel)};
  const bool is_training = op.attribute<bool>("is_training");
  const auto factor = op.attribute<double>("exponential_avg_factor", 1.0);
  const bool reads_running = !is_training || factor != 1;
  for (int place = 1; place <= 4; ++place) {
    op.input(place, 1);
    if (place <= 2 || reads_running)
      op.require_equal(channels, op.input(place).shape(), "the channels and a parameter's shape");
  }

  const Moments running{op.input(3), op.input(4)};
  Moments used = is_training ? moments_of(x, erased(all_axes(x.rank()), channel)) : running;
  const Tensor precision = precision_of(op, used.variance);
  const Tensor gain = ir::map(channels, [&](const Indices& c) { return precision(c) * op.input(1)(c); });
  const Tensor y = ir::map(x.shape(), [&](const Indices& i) {
    const Indices c = {i[channel]};
    return cast(x.type(), (cast(DType::kF32, x(i)) - used.mean(c)) * gain(c) + op.input(2)(c));
  });

  Moments updated = running;
  if (ir::is_empty(x.shape())) {
    used.mean = used.variance = filled(channels, ir::constant(DType::kF32, NAN));
    updated = used;
  } else if (is_training) {
    const Index count = element_count(erased(x.shape(), channel));
    op.require(!op.is_for_gpu() || op.assume_non_negative(count - 2),
               "cuDNN does not say what the variance of one value is");
    const Expr unbiasing = number(DType::kF32, count) / number(DType::kF32, max(count - 1, 1));
    const auto blend = [&](const Tensor& before, const Tensor& now, const Expr& weight) {
      return ir::map(channels, [&](const Indices& c) {
        return reads_running ? before(c) * (1.0 - like(weight, factor)) + now(c) * (weight * factor) : now(c) * weight;
      });
    };
    updated = {blend(running.mean, used.mean, like(unbiasing, 1)), blend(running.variance, used.variance, unbiasing)};
  }
  if (const Expr is_empty = holds(-op.has_elements(x.shape())); !is_empty.is_constant()) {
    for (Tensor* moment : {&used.mean, &used.variance, &updated.mean, &updated.variance})
      *moment = ir::map(channels, [&](const Indices& c) { return select(is_empty, NAN, (*moment)(c)); });
  }
  Results results = {y,
                     updated.mean,
                     updated.variance,
                     used.mean,
                     passes_precision(op) ? precision : used.variance,
                     filled({}, ir::constant(DType::kF32, 0))};
  if (!is_training && op.node().attribute<bool>(kLeavesReserveUnset, false))
    results[3] = results[4] = filled(channels, ir::constant(DType::kF32, 0));
  results.resize(op.node().outputs.size());
  return results;
}

// Grappler's batch normalisation with a Relu. On a GPU, a side input may be added between them.
Results activated_batch_norm(OpContext& op) {
  Results results = batch_norm(op);
  if (op.inputs().size() > kSideInput) {
    op.require_equal(results[0].shape(), op.input(kSideInput).shape(), "the shapes of the input and the side input");
    results[0] = op.lower_as("AddV2", {results[0], op.input(kSideInput)})[0];
  }
  results[0] = op.lower_as("Relu", {results[0]})[0];
  return results;
}

std::string refuse_other_activations(const graph::Node& node) {
  if (node.attribute<std::string>("activation_mode") != "Relu") return "it has another activation than Relu";
  return std::ssize(node.inputs) > kSideInput + (graph::is_gpu(node.device) ? 1 : 0) ? "it has a side input" : "";
}

// The outputs are the gradients of the input, the scale and the offset, and two empty placeholders.
Results batch_norm_gradient(OpContext& op) {
  const Tensor gradient = converted(op.input(0), DType::kF32);
  const Tensor x = converted(op.input(1), DType::kF32);
  op.require(x.rank() == 4 || x.rank() == 5, "the input of shape {} must have rank 4 or 5", x.shape());
  op.require_equal(x.shape(), gradient.shape(), "the shapes of the input and of the gradient");
  const int channel = channel_axis(op, x);
  const Shape channels = {x.dim(channel)};
  for (int place = 2; place <= 4; ++place) {
    op.require_equal(channels, op.input(place).shape(), "the channels and a parameter's shape");
  }
  const Tensor& scale = op.input(2);
  const Moments used{op.input(3), op.input(4)};
  const Tensor placeholder = filled({0}, ir::constant(DType::kF32, 0));
  if (ir::is_empty(x.shape())) {
    const Tensor zeros = filled(channels, ir::constant(DType::kF32, 0));
    return {op.input(1), zeros, zeros, placeholder, placeholder};
  }

  const Tensor precision = passes_precision(op) ? used.variance : precision_of(op, used.variance);
  const auto centered = [&](const Indices& i) { return x(i) - used.mean({i[channel]}); };
  const Axes axes = erased(all_axes(x.rank()), channel);
  const Tensor of_offset = reduce_axes(Op::kAdd, x.shape(), axes, gradient);
  const Tensor moment =
      reduce_axes(Op::kAdd, x.shape(), axes, [&](const Indices& i) { return gradient(i) * centered(i); });
  const Tensor of_scale = ir::map(channels, [&](const Indices& c) {
    return select(holds(op.has_elements(x.shape()) - 1), moment(c) * precision(c), 0.0);
  });

  // In training, each element also moves the mean and the variance.
  const Expr count = number(DType::kF32, element_count(erased(x.shape(), channel)));
  const Tensor shift = ir::map(channels, [&](const Indices& c) { return of_offset(c) / count; });
  const Tensor slope = ir::map(channels, [&](const Indices& c) { return of_scale(c) * precision(c) / count; });
  const Tensor gain = ir::map(channels, [&](const Indices& c) { return scale(c) * precision(c); });
  const Tensor of_input = ir::map(x.shape(), [&](const Indices& i) {
    const Indices c = {i[channel]};
    const Expr net = op.attribute<bool>("is_training") ? gradient(i) - shift(c) - centered(i) * slope(c) : gradient(i);
    return cast(op.output_type(), net * gain(c));
  });
  return {of_input, of_scale, of_offset, placeholder, placeholder};
}

std::string refuse_frozen_planes(const graph::Node& node) {
  const bool is_planar = node.attribute<std::string>("data_format").starts_with("NC");
  return is_planar && !node.attribute<bool>("is_training") ? "outside training, its channels must come last" : "";
}

constexpr OpRule kBatchNormOps[] = {
    {"FusedBatchNorm", kBatchNorm, kUpToF32, batch_norm},
    {"FusedBatchNormGrad", kBatchNorm, kUpToF32, batch_norm_gradient, Work::kData, {}, {}, refuse_frozen_planes},
    {"FusedBatchNormGradV2", kBatchNorm, kUpToF32, batch_norm_gradient, Work::kData, {}, {}, refuse_frozen_planes},
    {"FusedBatchNormGradV3", kBatchNorm, kUpToF32, batch_norm_gradient, Work::kData, {}, {}, refuse_frozen_planes},
    {"FusedBatchNormV2", kBatchNorm, kUpToF32, batch_norm},
    {"FusedBatchNormV3", kBatchNorm, kUpToF32, batch_norm},
    {"_FusedBatchNormEx", kBatchNorm, kUpToF32, activated_batch_norm, Work::kData, {}, {}, refuse_other_activations},
};

}  // namespace

// Sums in f64 keep the difference of squares as exact as two passes in f32.
Moments moments_of(const Tensor& x, const Axes& axes) {
  Index terms = 1;
  for (const int axis : axes) terms = terms * x.dim(axis);
  const Expr count = number(DType::kF64, terms);
  const auto wide = [&](const Indices& i) { return cast(DType::kF64, x(i)); };
  const Tensor sum = reduce_axes(Op::kAdd, x.shape(), axes, wide);
  const Tensor squares = reduce_axes(Op::kAdd, x.shape(), axes, [&](const Indices& i) { return wide(i) * wide(i); });
  const auto mean = [&](const Indices& c) { return (0.0 + sum(c)) / count; };  // One term of -0 gives +0 too.
  const auto variance = [&](const Indices& c) { return max(squares(c) / count - mean(c) * mean(c), 0.0); };
  return {converted(ir::map(sum.shape(), mean), DType::kF32), converted(ir::map(sum.shape(), variance), DType::kF32)};
}

std::span<const OpRule> batch_norm_ops() { return kBatchNormOps; }

}  // namespace xlalite::ops
