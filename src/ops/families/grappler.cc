// Activations and normalisations that Grappler puts together for oneDNN. Like oneDNN, they compute in f32.
#include "ops/families/shared.h"

namespace xlalite::ops {
namespace {

Expr swish(const Expr& x) { return x * ir::apply(Op::kSigmoid, {x}); }

// x * tanh(log(1 + exp(x))), with one exponential.
Expr mish(const Expr& x) {
  constexpr double kSaturated = 20;  // From here on the factor rounds to 1; past 44 its terms would overflow.
  const Expr e = exp(min(x, kSaturated));
  const Expr rise = e * (e + 2.0);
  return x * (rise / (rise + 2.0));
}

template <Expr (*kBody)(const Expr&)>
Expr in_f32(const Expr& x) {
  return cast(x.type(), kBody(cast(DType::kF32, x)));
}

// Two passes, since a row stays in cache.
Results layer_norm(OpContext& op) {
  const Tensor x = converted(op.input(0), DType::kF32);
  op.require(x.rank() == 2 || x.rank() == 3, "the input of shape {} must have rank 2 or 3", x.shape());
  const int last = x.rank() - 1;
  const Tensor scale = converted(op.input(1), DType::kF32);
  const Tensor offset = converted(op.input(2), DType::kF32);
  op.require_equal({x.dim(last)}, scale.shape(), "the shapes of a row and of the scale");
  op.require_equal({x.dim(last)}, offset.shape(), "the shapes of a row and of the offset");

  const Expr count = number(DType::kF32, x.dim(last));
  const Tensor sum = reduce_axes(Op::kAdd, x.shape(), {last}, x);
  const Tensor mean = ir::map(sum.shape(), [&](const Indices& row) { return sum(row) / count; });
  const auto centered = [&](const Indices& i) { return x(i) - mean(erased(i, last)); };
  const Tensor squares =
      reduce_axes(Op::kAdd, x.shape(), {last}, [&](const Indices& i) { return centered(i) * centered(i); });
  const Tensor gain =
      ir::map(sum.shape(), [&](const Indices& row) { return inverse_deviation(op, squares(row) / count); });
  return ir::map(x.shape(), [&](const Indices& i) {
    return cast(op.output_type(), centered(i) * gain(erased(i, last)) * scale({i[last]}) + offset({i[last]}));
  });
}

Results instance_norm(OpContext& op) {
  const auto given = op.attribute<Dims>("reduction_axes");
  const Axes axes(given.begin(), given.end());
  const Tensor x = converted(op.input(0, static_cast<int>(axes.size()) + 2), DType::kF32);
  const int channel = axes[0] == 1 ? x.rank() - 1 : 1;
  const auto per_channel = [&](const Tensor& values) {
    op.require_equal({x.dim(channel)}, {element_count(values.shape())}, "the numbers of channels and of parameters");
    return converted(reshaped(values, {x.dim(channel)}), DType::kF32);
  };
  const Tensor scale = per_channel(op.input(1));
  const Tensor offset = per_channel(op.input(2));

  const Moments moments = moments_of(x, axes);
  const Tensor gain = ir::map(moments.mean.shape(), [&](const Indices& i) {
    return inverse_deviation(op, moments.variance(i)) * scale({i[1]});
  });
  const auto activation = op.attribute<std::vector<std::string>>("fused_ops");
  return ir::map(x.shape(), [&](const Indices& i) {
    const Indices instance = outside(i, axes);
    const Expr y = (x(i) - moments.mean(instance)) * gain(instance) + offset({i[channel]});
    if (activation.empty()) return cast(op.output_type(), y);
    const Expr below_zero = activation[0] == "Relu" ? like(y, 0) : y * op.attribute<double>("leakyrelu_alpha");
    return cast(op.output_type(), select(y < 0.0, below_zero, y));
  });
}

std::string refuse_other_norms(const graph::Node& node) {
  const auto axes = node.attribute<Dims>("reduction_axes");
  if (axes != Dims{1, 2} && axes != Dims{2, 3} && axes != Dims{1, 2, 3} && axes != Dims{2, 3, 4}) {
    return "it normalises over other axes than those of an image or a volume";
  }
  const std::string activation = join(node.attribute<std::vector<std::string>>("fused_ops"));
  const bool is_known = activation.empty() || activation == "Relu" || activation == "LeakyRelu";
  return is_known ? "" : text("it holds {}, which is not supported", activation);
}

constexpr OpRule kGrapplerOps[] = {
    {"_MklFusedInstanceNorm", kPointwiseReduction, kUpToF32, instance_norm, Work::kData, {}, {}, refuse_other_norms},
    {"_MklFusedMish", kPointwise, kUpToF32, unary<in_f32<mish>>},
    {"_MklLayerNorm", kPointwiseReduction, kUpToF32, layer_norm},
    {"_MklSwish", kPointwise, kUpToF32, unary<in_f32<swish>>},
};

}  // namespace

std::span<const OpRule> grappler_ops() { return kGrapplerOps; }

}  // namespace xlalite::ops
