// Matrix products. Half types sum in f32.
#include "ops/core/helpers.h"

namespace xlalite::ops {
namespace {

// out[b..., i, j] = sum over k of x[b..., i, k] * y[b..., k, j], where the batch axes broadcast.
Tensor multiplied(OpContext& op, bool flips_x, bool flips_y) {
  const DType type = op.attribute<DType>("Tout", op.input(0).type());
  const Tensor x = converted(op.input(0), accumulation_type(type));
  const Tensor y = converted(op.input(1), accumulation_type(type));
  op.require(x.rank() >= 2 && y.rank() >= 2, "the shapes {} and {} are no matrices", x.shape(), y.shape());
  const auto batch_of = [](const Tensor& t) { return Shape(t.shape().begin(), t.shape().end() - 2); };
  const auto side_of = [](const Tensor& t, bool is_last) { return t.dim(t.rank() - (is_last ? 1 : 2)); };
  op.require_equal({side_of(x, !flips_x)}, {side_of(y, flips_y)}, "the inner sizes");
  const Shape batch = broadcast_shape(op, {batch_of(x), batch_of(y)});

  const auto element = [&](const Tensor& t, const Indices& i, const Index& row, const Index& column, bool flips) {
    return t(joined({broadcast_position(op, batch_of(t), batch, i), {flips ? column : row, flips ? row : column}}));
  };
  const auto term = [&](const Indices& i, const Indices& k) {
    return element(x, i, i[batch.size()], k[0], flips_x) * element(y, i, k[0], i.back(), flips_y);
  };
  const Shape shape = joined({batch, {side_of(x, flips_x), side_of(y, !flips_y)}});
  return converted(ir::reduce(Op::kAdd, shape, {side_of(x, !flips_x)}, term), type);
}

Results matrix_product(OpContext& op) {
  op.input(0, 2);
  op.input(1, 2);
  return multiplied(op, op.attribute<bool>("transpose_a", false), op.attribute<bool>("transpose_b", false));
}

Results broadcast_product(OpContext& op) {
  return multiplied(op, op.attribute<bool>("adj_x", false), op.attribute<bool>("adj_y", false));
}

Results batch_product(OpContext& op) {
  const int batch_axes = std::max(op.input(0).rank() - 2, 0);
  op.require_equal(part(op.input(0).shape(), 0, batch_axes),
                   part(op.input(1, op.input(0).rank()).shape(), 0, batch_axes), "the sizes of the batch");
  return broadcast_product(op);
}

Results cross_product(OpContext& op) {
  const Tensor& a = op.input(0);
  const Tensor& b = op.input(1);
  op.require_equal(a.shape(), b.shape(), "the shapes");
  op.require(a.rank() > 0 && op.assume_equal(a.shape().back(), 3), "the shape {} does not end in 3", a.shape());
  return ir::map(with(a.shape(), a.rank() - 1, 3), [&](const Indices& i) {
    const auto after = [&](int steps) { return with(i, a.rank() - 1, floor_mod(i.back() + steps, 3)); };
    return a(after(1)) * b(after(2)) - a(after(2)) * b(after(1));
  });
}

// TensorFlow converts both operands to the type of the result.
std::string refuse_mixed_types(const graph::Node& node) {
  const auto type = node.attribute<DType>("Tout");
  const auto widens_exactly = [&](DType from) {
    return from == type || from == DType::kI8 || from == DType::kU8 || (from == DType::kBF16 && type == DType::kF32);
  };
  const bool is_known = kNumbers.contains(type) && size_of(type) > 1 && widens_exactly(node.attribute<DType>("Ta")) &&
                        widens_exactly(node.attribute<DType>("Tb"));
  return is_known ? "" : "its result has a type that cannot hold its operands";
}

constexpr OpRule kProductOps[] = {
    {"BatchMatMul", kNoCategory, kNumbers, batch_product, Work::kHeavy},
    {"BatchMatMulV2", kNoCategory, kNumbers, broadcast_product, Work::kHeavy},
    {"BatchMatMulV3", kNoCategory, kNumbers, broadcast_product, Work::kHeavy, {}, {}, refuse_mixed_types},
    {"Cross", kNoCategory, kNumbers, cross_product},
    {"MatMul", kNoCategory, kNumbers, matrix_product, Work::kHeavy},
};

}  // namespace

std::span<const OpRule> product_ops() { return kProductOps; }

}  // namespace xlalite::ops
