// Softmax and cross entropy, along the last axis. Half types compute in f32.
#include <cmath>

#include "ops/core/helpers.h"

namespace xlalite::ops {
namespace {

struct Softmax {
  explicit Softmax(const Tensor& logits) : last(logits.rank() - 1) {
    const Tensor x = converted(logits, accumulation_type(logits.type()));
    // A NaN that the maximum skips still reaches the sum.
    const Tensor peak = reduce_axes(Op::kMaxNumber, x.shape(), {last}, x);
    shifted = ir::map(x.shape(), [&](const Indices& i) { return x(i) - peak(row(i)); });
    weights = ir::map(x.shape(), [&](const Indices& i) { return exp(shifted(i)); });
    const Tensor total = reduce_axes(Op::kAdd, x.shape(), {last}, weights);
    scale = ir::map(total.shape(), [&](const Indices& i) { return 1.0 / total(i); });
    log_total = ir::map(total.shape(), [&](const Indices& i) { return log(total(i)); });
  }

  Indices row(const Indices& i) const { return erased(i, last); }
  Expr probability(const Indices& i) const { return weights(i) * scale(row(i)); }
  Expr log_probability(const Indices& i) const { return shifted(i) - log_total(row(i)); }

  int last;
  Tensor shifted;
  Tensor weights;
  Tensor scale;
  Tensor log_total;
};

template <Expr (Softmax::*kElement)(const Indices&) const>
Results softmax(OpContext& op) {
  const Tensor& logits = op.input(0);
  op.require(logits.rank() >= 1, "the logits are a scalar");
  if (op.attribute<bool>(kRunsInOneDnn, false) && !op.is_standalone()) require_rank_at_most(op, logits.shape(), 5);
  const Softmax rows(logits);
  return ir::map(logits.shape(), [&](const Indices& i) { return cast(logits.type(), (rows.*kElement)(i)); });
}

// The loss of each row, and its gradient.
Results cross_entropy(OpContext& op) {
  const Shape shape = broadcast_shape_of(op, op.inputs());
  op.require(shape.size() == 2, "the logits and labels broadcast to {}, which is no matrix", shape);
  const DType type = op.output_type();
  const Softmax rows(broadcast_to(op, op.input(0), shape));
  const Tensor labels = converted(broadcast_to(op, op.input(1), shape), accumulation_type(type));
  const Tensor loss =
      reduce_axes(Op::kAdd, shape, {1}, [&](const Indices& i) { return labels(i) * -rows.log_probability(i); });
  return {converted(loss, type),
          ir::map(shape, [&](const Indices& i) { return cast(type, rows.probability(i) - labels(i)); })};
}

Results sparse_cross_entropy(OpContext& op) {
  const Tensor& logits = op.input(0, 2);
  const Tensor& labels = op.input(1, 1);
  op.require_equal({logits.dim(0)}, labels.shape(), "the numbers of rows and of labels");
  op.require(op.assume_elements({logits.dim(1)}), "there are no classes");
  const auto is_valid = [&](const Indices& i) { return within(Index::of_value(labels({i[0]})), logits.dim(1)); };
  if (!op.is_for_gpu()) op.check("a label is out of range", labels.shape(), is_valid);
  // On a GPU a bad label is no error, and fills its row with NaN.
  const auto result = [&](const Tensor& x) {
    return ir::map(x.shape(), [&](const Indices& i) {
      return cast(logits.type(), op.is_for_gpu() ? select(is_valid(i), x(i), NAN) : x(i));
    });
  };

  const DType wide = accumulation_type(logits.type());
  const Softmax rows(logits);
  const Tensor is_label = one_hot(labels, logits.dim(1), 1, ir::boolean(true), ir::boolean(false));
  const Tensor loss = reduce_axes(Op::kAdd, logits.shape(), {1},
                                  [&](const Indices& i) { return select(is_label(i), -rows.log_probability(i), 0.0); });
  const Tensor gradient =
      ir::map(logits.shape(), [&](const Indices& i) { return rows.probability(i) - cast(wide, is_label(i)); });
  return {result(loss), result(gradient)};
}

constexpr OpRule kSoftmaxOps[] = {
    {"LogSoftmax", kPointwiseReduction, kFloats, softmax<&Softmax::log_probability>},
    {"Softmax", kPointwiseReduction, kFloats, softmax<&Softmax::probability>},
    {"SoftmaxCrossEntropyWithLogits", kPointwiseReduction, kFloats, cross_entropy},
    {"SparseSoftmaxCrossEntropyWithLogits", kPointwiseReduction, kFloats, sparse_cross_entropy},
};

}  // namespace

std::span<const OpRule> softmax_ops() { return kSoftmaxOps; }

}  // namespace xlalite::ops
