// Batch normalisation.
#include <cmath>
#include <numeric>

#include "ops/helpers.h"

namespace xlalite::ops {
namespace {

struct Moments {
  Tensor mean;
  Tensor variance;
};

// One pass over memory. Sums in f64 keep the difference of squares as exact as two passes in f32.
Moments moments_of(const Tensor& x, int channel) {
  Axes axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  axes = erased(axes, channel);
  const Expr count = number(DType::kF64, element_count(erased(x.shape(), channel)));
  const auto wide = [&](const Indices& i) { return cast(DType::kF64, x(i)); };
  const Tensor sum = reduce_axes(Op::kAdd, x.shape(), axes, wide);
  const Tensor squares = reduce_axes(Op::kAdd, x.shape(), axes, [&](const Indices& i) { return wide(i) * wide(i); });
  const auto mean = [&](const Indices& c) { return sum(c) / count; };
  const auto variance = [&](const Indices& c) { return max(squares(c) / count - mean(c) * mean(c), 0.0); };
  return {converted(ir::map(sum.shape(), mean), DType::kF32), converted(ir::map(sum.shape(), variance), DType::kF32)};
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
  Moments used = is_training ? moments_of(x, channel) : running;
  const Tensor gain = ir::map(channels, [&](const Indices& c) {
    return ir::apply(Op::kRsqrt, {used.variance(c) + op.attribute<double>("epsilon")}) * op.input(1)(c);
  });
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
    const Expr unbiasing = number(DType::kF32, count) / number(DType::kF32, max(count - 1, 1));
    const auto blend = [&](const Tensor& before, const Tensor& now, const Expr& weight) {
      return ir::map(channels, [&](const Indices& c) {
        return reads_running ? before(c) * (1.0 - like(weight, factor)) + now(c) * (weight * factor) : now(c) * weight;
      });
    };
    updated = {blend(running.mean, used.mean, like(unbiasing, 1)), blend(running.variance, used.variance, unbiasing)};
  }
  Results results = {y,         updated.mean,  updated.variance,
                     used.mean, used.variance, filled({}, ir::constant(DType::kF32, 0))};
  results.resize(op.node().outputs.size());
  return results;
}

constexpr OpRule kRules[] = {
    {"FusedBatchNorm", kBatchNorm, kHalves | TypeSet{DType::kF32}, batch_norm},
    {"FusedBatchNormV2", kBatchNorm, kHalves | TypeSet{DType::kF32}, batch_norm},
    {"FusedBatchNormV3", kBatchNorm, kHalves | TypeSet{DType::kF32}, batch_norm},
};

}  // namespace

std::span<const OpRule> batch_norm_ops() { return kRules; }

}  // namespace xlalite::ops
