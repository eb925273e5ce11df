// Local response normalisation, and its gradient. Half types compute in f32.
#include "ops/core/helpers.h"

namespace xlalite::ops {
namespace {

// out[c] = the sum of x[c - radius .. c + radius]
Tensor sum_of_neighbours(OpContext& op, const Tensor& x) {
  const auto given = op.attribute<int64_t>("depth_radius");
  op.require(given >= 0 && given < INT32_MAX / 2, "the radius is {}", given);
  const Index radius = op.assumptions().clamp(given, 0, x.dim(3));
  return ir::reduce(Op::kAdd, x.shape(), {2 * radius + 1}, [&](const Indices& i, const Indices& r) {
    return element_or(x, with(i, 3, i[3] + r[0] - radius), ir::constant(x.type(), 0));
  });
}

// bias + alpha * (the sum of the squares of the neighbours)
Tensor norm_of(OpContext& op, const Tensor& x) {
  const Tensor energy = sum_of_neighbours(op, ir::map(x.shape(), [&](const Indices& i) { return x(i) * x(i); }));
  return ir::map(x.shape(), [&](const Indices& i) {
    return energy(i) * op.attribute<double>("alpha") + op.attribute<double>("bias");
  });
}

// How far an infinity or a NaN spreads over the channels depends on the steps of TensorFlow's kernels.
Tensor moderate_input(OpContext& op, int place) {
  constexpr double kCubeIsFinite = 0x1p40;
  Tensor x = converted(op.input(place, 4), DType::kF32);
  require_countable(op, element_count(x.shape()) + 1, DType::kI32);
  if (op.is_for_gpu()) return x;
  // By rows of the image, so that the check shares the op's kernel. A sum costs less there than comparisons.
  const Shape rows = part(x.shape(), 0, 2);
  const Tensor total = ir::reduce(Op::kAdd, rows, part(x.shape(), 2, 4),
                                  [&](const Indices& i, const Indices& r) { return abs(x(joined({i, r}))); });
  check_ordinary_below(op, total, kCubeIsFinite);
  return x;
}

// x * norm ^ -beta
Expr damped(const Expr& x, const Expr& norm, double beta) {
  if (beta == 1) return x / norm;
  return x * (beta == 0.5 ? ir::apply(Op::kRsqrt, {norm}) : exp(log(norm) * -beta));
}

Results local_response(OpContext& op) {
  const Tensor x = moderate_input(op, 0);
  const Tensor norm = norm_of(op, x);
  return ir::map(x.shape(), [&](const Indices& i) {
    return cast(op.output_type(), damped(x(i), norm(i), op.attribute<double>("beta")));
  });
}

// As in TensorFlow, an output whose gradient is 0 contributes nothing, even where it is not finite.
Results local_response_gradient(OpContext& op) {
  const Tensor gradient = moderate_input(op, 0);
  const Tensor x = moderate_input(op, 1);
  const Tensor y = moderate_input(op, 2);
  op.require_equal(gradient.shape(), x.shape(), "the shapes of the gradient and of the input");
  op.require_equal(gradient.shape(), y.shape(), "the shapes of the gradient and of the output");
  const auto beta = op.attribute<double>("beta");
  const bool is_positive = op.attribute<double>("bias") > 0 && op.attribute<double>("alpha") >= 0;
  const auto unless_zero = [](const Expr& factor, const Expr& term) { return select(equal(factor, 0.0), 0.0, term); };

  const Tensor norm = norm_of(op, x);
  const Tensor pull = ir::map(x.shape(), [&](const Indices& i) {
    return unless_zero(gradient(i), gradient(i) * y(i) * (-2 * op.attribute<double>("alpha") * beta) / norm(i));
  });
  const Tensor pulls = sum_of_neighbours(op, pull);
  return ir::map(x.shape(), [&](const Indices& i) {
    // Unlike the forward op, TensorFlow takes a true power here, which a norm of 0 or less may have too.
    const Expr scaled = is_positive ? damped(gradient(i), norm(i), beta)
                                    : gradient(i) * ir::apply(Op::kPow, {norm(i), like(norm(i), -beta)});
    const Expr direct = unless_zero(gradient(i), scaled);
    return cast(op.output_type(), direct + unless_zero(pulls(i), x(i) * pulls(i)));
  });
}

constexpr TypeSet kResponseTypes = {DType::kF16, DType::kF32};

constexpr OpRule kLocalResponseOps[] = {
    with_rare_values({"LRN", kWindowPointwise, kResponseTypes, local_response}),
    with_rare_values({"LRNGrad", kWindowPointwise, kResponseTypes, local_response_gradient}),
};

}  // namespace

std::span<const OpRule> local_response_ops() { return kLocalResponseOps; }

}  // namespace xlalite::ops
