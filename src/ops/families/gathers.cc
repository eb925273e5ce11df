// Ops that read at positions which another tensor holds.
#include "ops/core/helpers.h"

namespace xlalite::ops {
namespace {

// The size must fit the type of the index.
Expr is_below(const Expr& index, const Index& size) { return (index >= 0.0) & (index < number(index.type(), size)); }

// out[b..., o..., k..., r...] = x[b..., o..., indices[b..., k...], r...]
Results gather(OpContext& op) {
  const Tensor& x = op.input(0);
  const Tensor& indices = op.input(1);
  const bool has_axis = op.inputs().size() > 2;
  if (has_axis) op.input(2, 0);
  const int axis = op.axis(has_axis ? op.constant(2) : 0, x.rank());
  const auto batch_dims = op.attribute<int64_t>("batch_dims", 0);
  const int batch = batch_dims == indices.rank() ? indices.rank() : op.axis(batch_dims, indices.rank());
  op.require(batch <= axis, "the axis {} is one of the {} batch axes", axis, batch);
  op.require_equal(part(x.shape(), 0, batch), part(indices.shape(), 0, batch), "the sizes of the batch");
  const Index& size = x.dim(axis);
  require_countable(op, size, indices.type());

  const Shape shape = joined({part(x.shape(), 0, axis), tail(indices.shape(), batch), tail(x.shape(), axis + 1)});
  // Of TensorFlow's kernels, only that for variables looks at the indices of empty rows.
  const Index is_read = op.node().op == "ResourceGather" ? 1 : op.has_elements(shape);
  op.check(kBadIndex, indices.shape(), [&](const Indices& k) { return is_below(indices(k), size) | holds(-is_read); });
  op.require(op.assume_source({size}, shape), "{}", kBadIndex);
  if (size == 0) return filled(shape, ir::constant(x.type(), 0));
  const int row = axis + indices.rank() - batch;
  return ir::map(shape, [&](const Indices& i) {
    const Expr index = indices(joined({part(i, 0, batch), part(i, axis, row)}));
    return x(joined({part(i, 0, axis), {clamped(index, size)}, tail(i, row)}));
  });
}

// out[k..., r...] = x[indices[k..., 0], ..., indices[k..., depth - 1], r...]
Results gather_nd(OpContext& op) {
  constexpr int kMostDepth = 7;  // TensorFlow has no kernel for more.
  const Tensor& x = op.input(0);
  const Tensor& indices = op.input(1);
  op.require(x.rank() > 0 && indices.rank() > 0, "the values or the indices are a scalar");
  const int row = indices.rank() - 1;
  const int64_t depth = op.assumptions().pin(indices.dim(row));
  op.require(depth <= std::min(x.rank(), kMostDepth), "{} indices for the shape {}", depth, x.shape());
  const Shape lookups = part(indices.shape(), 0, row);
  const Shape slice = tail(x.shape(), static_cast<int>(depth));
  require_countable(op, element_count(x.shape()), indices.type());
  require_countable(op, element_count(slice), indices.type());
  require_countable(op, element_count(lookups), size_of(indices.type()) < 4 ? indices.type() : DType::kI32);
  op.require(op.assume_source(x.shape(), lookups), "the values of shape {} are empty", x.shape());

  const auto is_valid = [&](const Indices& k) {
    Expr all = ir::boolean(true);
    for (int axis = 0; axis < depth; ++axis) all = all & is_below(indices(inserted(k, row, axis)), x.dim(axis));
    return all;
  };
  const bool gives_zeros = op.attribute<std::string>("bad_indices_policy", "") == "IGNORE";
  if (!gives_zeros) op.check(kBadIndex, lookups, is_valid);
  return ir::map(joined({lookups, slice}), [&](const Indices& i) {
    const Indices k = part(i, 0, row);
    Indices position;
    for (int axis = 0; axis < depth; ++axis) position.push_back(clamped(indices(inserted(k, row, axis)), x.dim(axis)));
    const Expr value = x(joined({position, tail(i, row)}));
    return gives_zeros ? select(is_valid(k), value, 0.0) : value;
  });
}

// Reverses the first lengths[b] steps of each member b of the batch.
Results reverse_sequence(OpContext& op) {
  const Tensor& x = op.input(0);
  const Tensor& lengths = op.input(1);
  const auto time_dim = op.attribute<int64_t>("seq_dim");
  const auto batch_dim = op.attribute<int64_t>("batch_dim", 0);
  require_rank_at_most(op, x.shape(), 5);
  op.require(time_dim >= 0 && batch_dim >= 0 && time_dim != batch_dim, "the axes are {} and {}", time_dim, batch_dim);
  const int time = op.axis(time_dim, x.rank());
  const int batch = op.axis(batch_dim, x.rank());
  op.require_equal({x.dim(batch)}, lengths.shape(), "the batch and the shape of the lengths");
  const Index choices = x.dim(time) + 1;
  op.check("a length is out of range", lengths.shape(),
           [&](const Indices& b) { return is_below(cast(DType::kI64, lengths(b)), choices); });
  return ir::map(x.shape(), [&](const Indices& i) {
    const Index mirrored = clamped(lengths({i[batch]}), choices) - 1 - i[time];
    return x(with(i, time, Index::of_value(select(holds(mirrored), index_value(mirrored), index_value(i[time])))));
  });
}

constexpr OpRule kGatherOps[] = {
    {"Gather", kNoCategory, kAnyType, gather, Work::kSizeMath},
    {"GatherNd", kNoCategory, kAnyType, gather_nd, Work::kSizeMath},
    {"GatherV2", kNoCategory, kAnyType, gather, Work::kSizeMath, {}, {2}},
    {"ReverseSequence", kMisc, kAnyType, reverse_sequence},
};

}  // namespace

std::span<const OpRule> gather_ops() { return kGatherOps; }

}  // namespace xlalite::ops
