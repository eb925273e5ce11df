// Gradients of point-wise functions. Where TensorFlow's vector loop and its tail round differently, these follow the
// vector loop.
#include "ops/families/shared.h"

namespace xlalite::ops {
namespace {

// These take the function's result y.
Expr tanh_grad(const Expr& y, const Expr& dy) { return dy * (1.0 - y * y); }
Expr sigmoid_grad(const Expr& y, const Expr& dy) { return dy * (y * (1.0 - y)); }

// A gradient of 0 stays 0, even at a pole.
Expr scaled(const Expr& slope, const Expr& dy) { return select(equal(dy, 0.0), 0.0, slope * dy); }
Expr reciprocal_grad(const Expr& y, const Expr& dy) { return scaled(-(y * y), dy); }
Expr sqrt_grad(const Expr& y, const Expr& dy) { return scaled(0.5 / y, dy); }
Expr rsqrt_grad(const Expr& y, const Expr& dy) { return scaled(-0.5 * (y * y), scaled(y, dy)); }

// Activations take the gradient first. A product, unlike a selection, passes a NaN in it on.
Expr relu_grad(const Expr& dy, const Expr& x) { return dy * cast(x.type(), x > 0.0); }
Expr relu6_grad(const Expr& dy, const Expr& x) { return dy * cast(x.type(), (x > 0.0) & (x < 6.0)); }
Expr elu_grad(const Expr& dy, const Expr& y) { return select(y < 0.0, (y + 1.0) * dy, dy); }
Expr softplus_grad(const Expr& dy, const Expr& x) { return dy / (exp(-x) + 1.0); }
Expr softsign_grad(const Expr& dy, const Expr& x) { return dy / ((abs(x) + 1.0) * (abs(x) + 1.0)); }

Expr selu_grad(const Expr& dy, const Expr& y) {
  return select(is_nan(y), y, dy * select(y < 0.0, y + kSeluScaledAlpha, kSeluScale));
}

// Gradients do not broadcast.
template <Expr (*kBody)(const Expr&, const Expr&)>
Results gradient(OpContext& op) {
  op.require_equal(op.input(0).shape(), op.input(1).shape(), "the shapes");
  return binary<kBody>(op);
}

constexpr int kMostActivationAxes = 8;

template <Expr (*kBody)(const Expr&, const Expr&)>
Results activation_gradient(OpContext& op) {
  require_rank_at_most(op, op.input(0).shape(), kMostActivationAxes);
  return gradient<kBody>(op);
}

Results leaky_relu_grad(OpContext& op) {
  require_rank_at_most(op, op.input(0).shape(), kMostActivationAxes);
  const Tensor& dy = op.input(0);
  const Tensor& x = op.input(1);
  const auto alpha = op.attribute<double>("alpha");
  op.require_equal(dy.shape(), x.shape(), "the shapes");
  return ir::map(dy.shape(), [&](const Indices& i) { return select(x(i) > 0.0, dy(i), dy(i) * alpha); });
}

constexpr OpRule kGradientOps[] = {
    {"EluGrad", kPointwise, kFloats, activation_gradient<elu_grad>},
    {"InvGrad", kNoCategory, kFloats, gradient<reciprocal_grad>},
    {"LeakyReluGrad", kPointwise, kFloats, leaky_relu_grad},
    {"ReciprocalGrad", kPointwise, kFloats, gradient<reciprocal_grad>},
    {"Relu6Grad", kPointwise, kNumbers, activation_gradient<relu6_grad>},
    {"ReluGrad", kPointwise, kNumbers, activation_gradient<relu_grad>},
    {"RsqrtGrad", kPointwise, kFloats, gradient<rsqrt_grad>},
    {"SeluGrad", kPointwise, kFloats, activation_gradient<selu_grad>},
    {"SigmoidGrad", kPointwise, kFloats, gradient<sigmoid_grad>},
    {"SoftplusGrad", kPointwise, kFloats, activation_gradient<softplus_grad>},
    {"SoftsignGrad", kPointwise, kFloats, activation_gradient<softsign_grad>},
    {"SqrtGrad", kPointwise, kFloats, gradient<sqrt_grad>},
    {"TanhGrad", kPointwise, kFloats, gradient<tanh_grad>},
};

}  // namespace

std::span<const OpRule> gradient_ops() { return kGradientOps; }

}  // namespace xlalite::ops
