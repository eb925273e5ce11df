// Products and convolutions to which Grappler has attached their users. We take them apart, and fuse by our own rules.
#include <algorithm>
#include <numbers>

#include "ops/families/convolution.h"
#include "ops/families/shared.h"

namespace xlalite::ops {
namespace {

// One of the ops in the attribute `fused_ops`. `arguments` are the inputs that it takes from the list.
struct Attached {
  std::string_view name;
  int arguments;
  Tensor (*lower)(OpContext& op, std::string_view name, const Tensor& x, std::span<const Tensor> arguments);
};

Tensor per_channel(OpContext& op, const Tensor& x, const Tensor& values) {
  op.require(values.rank() > 0, "a parameter is a scalar");
  op.require_equal({x.shape().back(), x.shape().back()}, {values.shape().back(), element_count(values.shape())},
                   "the numbers of channels and of parameters");
  return reshaped(values, {x.shape().back()});
}

Tensor add_bias(OpContext& op, std::string_view /*name*/, const Tensor& x, std::span<const Tensor> arguments) {
  const Tensor bias = per_channel(op, x, arguments[0]);
  return ir::map(x.shape(), [&](const Indices& i) { return x(i) + bias({i.back()}); });
}

Tensor normalize(OpContext& op, std::string_view /*name*/, const Tensor& x, std::span<const Tensor> arguments) {
  const Tensor scale = per_channel(op, x, arguments[0]);
  const Tensor offset = per_channel(op, x, arguments[1]);
  const Tensor mean = per_channel(op, x, arguments[2]);
  const Tensor variance = per_channel(op, x, arguments[3]);
  const Tensor gain =
      ir::map(scale.shape(), [&](const Indices& c) { return inverse_deviation(op, variance(c)) * scale(c); });
  return ir::map(x.shape(),
                 [&](const Indices& i) { return (x(i) - mean({i.back()})) * gain({i.back()}) + offset({i.back()}); });
}

Tensor as_op(OpContext& op, std::string_view name, const Tensor& x, std::span<const Tensor> arguments) {
  std::vector<Tensor> inputs = {x};
  for (const Tensor& argument : arguments) inputs.push_back(broadcast_to(op, argument, x.shape()));
  return op.lower_as(name, std::move(inputs))[0];
}

template <Expr (*kBody)(const OpContext&, const Expr&)>
Tensor activation(OpContext& op, std::string_view /*name*/, const Tensor& x, std::span<const Tensor> /*arguments*/) {
  return ir::map(x.shape(), [&](const Indices& i) { return kBody(op, x(i)); });
}

Expr leaky_relu(const OpContext& op, const Expr& x) {
  return select(x < 0.0, x * op.attribute<double>("leakyrelu_alpha"), x);
}

Expr exact_gelu(const OpContext& /*op*/, const Expr& x) {
  return x * 0.5 * (ir::apply(Op::kErf, {x * (1 / std::numbers::sqrt2)}) + 1.0);
}

Expr approximate_gelu(const OpContext& /*op*/, const Expr& x) {
  const Expr inner = (x + x * x * x * 0.044715) * (std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  return x * 0.5 * (ir::apply(Op::kTanh, {inner}) + 1.0);
}

Expr hard_swish(const OpContext& /*op*/, const Expr& x) { return x * min(max(x * (1.0 / 6) + 0.5, 0.0), 1.0); }

constexpr Attached kAttached[] = {
    {"Add", 1, as_op},
    {"BiasAdd", 1, add_bias},
    {"Elu", 0, as_op},
    {"FusedBatchNorm", 4, normalize},
    {"GeluApproximate", 0, activation<approximate_gelu>},
    {"GeluExact", 0, activation<exact_gelu>},
    {"LeakyRelu", 0, activation<leaky_relu>},
    {"Mul", 1, as_op},
    {"Relu", 0, as_op},
    {"Relu6", 0, as_op},
    {"Sigmoid", 0, as_op},
    {"Tanh", 0, as_op},
    {"_FusedHardSwish", 0, activation<hard_swish>},
    {"_MklSwish", 0, as_op},
};

const Attached* attached_named(std::string_view name) { return std::ranges::find(kAttached, name, &Attached::name); }

Results take_apart(OpContext& op) {
  // TensorFlow's fused kernels then give zeros, and skip what is attached.
  op.require(op.is_standalone() || op.assume_elements(op.input(1).shape()), "the second factor is empty");
  std::vector<Tensor> inputs;
  for (const Tensor& input : op.inputs()) inputs.push_back(converted(input, accumulation_type(op.output_type())));
  const std::string& name = op.node().op;
  Tensor x =
      op.lower_as(name.substr(name.find("Fused") + std::string_view("Fused").size()), {inputs.at(0), inputs.at(1)})[0];
  std::span<const Tensor> rest = std::span(inputs).subspan(2);
  for (const std::string& attached : op.attribute<std::vector<std::string>>("fused_ops")) {
    const auto& [own_name, count, lower] = *attached_named(attached);
    op.require(std::ssize(rest) >= count, "{} lacks an argument", attached);
    x = lower(op, own_name, x, rest.first(count));
    rest = rest.subspan(count);
  }
  op.require(rest.empty(), "{} arguments are left over", rest.size());
  return converted(x, op.output_type());
}

std::string refuse_other_users(const graph::Node& node) {
  for (const std::string& name : node.attribute<std::vector<std::string>>("fused_ops")) {
    if (attached_named(name) == std::end(kAttached)) return text("it holds {}, which is not supported", name);
  }
  if (!node.attribute<Dims>("padding_list", Dims()).empty()) return "it holds a Pad, which is not supported";
  return node.attributes.contains("strides") ? refuse_other_convolutions(node) : "";
}

constexpr OpRule kFusedProductOps[] = {
    {"_FusedConv2D", kNoCategory, kFloats, take_apart, Work::kHeavy, {}, {}, refuse_other_users},
    {"_FusedConv3D", kNoCategory, kFloats, take_apart, Work::kHeavy, {}, {}, refuse_other_users},
    {"_FusedDepthwiseConv2dNative", kNoCategory, kFloats, take_apart, Work::kHeavy, {}, {}, refuse_other_users},
    {"_FusedMatMul", kNoCategory, kFloats, take_apart, Work::kHeavy, {}, {}, refuse_other_users},
    {"_MklFusedBatchMatMulV2", kNoCategory, kFloats, take_apart, Work::kHeavy, {}, {}, refuse_other_users},
};

}  // namespace

std::span<const OpRule> fused_product_ops() { return kFusedProductOps; }

}  // namespace xlalite::ops
