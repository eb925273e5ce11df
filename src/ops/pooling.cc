// Pooling, and local response normalisation.
#include "ops/window.h"

namespace xlalite::ops {
namespace {

Window window_of(OpContext& op) {
  return {op, op.input(0).shape(), op.attribute<Dims>("ksize"), op.attribute<Dims>("strides")};
}

// As in TensorFlow, a NaN is skipped, and no result is below the lowest finite number.
Results max_pool(OpContext& op) {
  const DType type = op.input(0).type();
  const Tensor x = converted(op.input(0), is_half(type) ? DType::kF32 : type);
  const Expr least =
      is_float(type) ? -cast(x.type(), ir::constant(Scalar::largest_finite(type))) : ir::constant(Scalar::lowest(type));
  const Window window = window_of(op);
  const Tensor peak =
      ir::reduce(Op::kMaxNumber, window.output, window.extents,
                 [&](const Indices& i, const Indices& r) { return element_or(x, window.cell(i, r), least); });
  return ir::map(window.output,
                 [&](const Indices& i) { return cast(type, ir::apply(Op::kMaxNumber, {least, peak(i)})); });
}

Results avg_pool(OpContext& op) {
  const DType type = op.input(0).type();
  const Tensor x = converted(op.input(0), accumulation_type(type));
  const Window window = window_of(op);
  const Tensor total = ir::reduce(Op::kAdd, window.output, window.extents, [&](const Indices& i, const Indices& r) {
    return element_or(x, window.cell(i, r), ir::constant(x.type(), 0));
  });
  return ir::map(window.output,
                 [&](const Indices& i) { return cast(type, total(i) / number(x.type(), window.cells_inside(i))); });
}

// TensorFlow's own kernels take no other windows, or only with oneDNN.
std::string refuse_other_windows(const graph::Node& node) {
  if (node.attribute<std::string>("data_format", "NHWC").starts_with("NC")) return "its channels come first";
  for (const Dims& numbers : {node.attribute<Dims>("ksize"), node.attribute<Dims>("strides")}) {
    if (numbers.empty() || numbers.front() != 1 || numbers.back() != 1)
      return "it pools across the batch or the channels";
  }
  return "";
}

// out[c] = x[c] * (bias + alpha * (the sum of the squares of x[c - radius .. c + radius])) ^ -beta
Results local_response_normalization(OpContext& op) {
  const DType type = op.input(0).type();
  const Tensor x = converted(op.input(0, 4), accumulation_type(type));
  const auto radius = op.attribute<int64_t>("depth_radius");
  const auto beta = op.attribute<double>("beta");
  op.require(radius >= 0 && radius < INT32_MAX / 2, "the radius is {}", radius);
  const Tensor energy = ir::reduce(Op::kAdd, x.shape(), {2 * radius + 1}, [&](const Indices& i, const Indices& r) {
    const Expr neighbour = element_or(x, with(i, 3, i[3] + r[0] - radius), ir::constant(x.type(), 0));
    return neighbour * neighbour;
  });
  return ir::map(x.shape(), [&](const Indices& i) {
    const Expr base = energy(i) * op.attribute<double>("alpha") + op.attribute<double>("bias");
    if (beta == 1) return cast(type, x(i) / base);
    return cast(type, x(i) * (beta == 0.5 ? ir::apply(Op::kRsqrt, {base}) : exp(log(base) * -beta)));
  });
}

constexpr OpRule kRules[] = {
    {"AvgPool", kWindow, kFloats, avg_pool, Work::kData, {}, {}, refuse_other_windows},
    {"LRN", kWindowPointwise, kFloats, local_response_normalization},
    {"MaxPool", kWindow, kNumbers, max_pool, Work::kData, {}, {}, refuse_other_windows},
};

}  // namespace

std::span<const OpRule> pooling_ops() { return kRules; }

}  // namespace xlalite::ops
