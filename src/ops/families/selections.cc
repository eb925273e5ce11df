// Ops that pick elements by their values, so that the sizes of their results come from data.
#include "ops/families/shared.h"

namespace xlalite::ops {
namespace {

Results where(OpContext& op) {
  const Tensor x = flattened(op.input(0));
  const Index& length = x.dim(0);
  require_rank_at_most(op, op.input(0).shape(), 8);
  op.require(op.input(0).rank() > 0, "the condition is a scalar");
  require_countable(op, length, DType::kI32);
  const Tensor mask = ir::map(
      {1, length}, [&](const Indices& i) { return x.type() == DType::kBool ? x({i[1]}) : not_equal(x({i[1]}), 0.0); });
  const Tensor places =
      op.stored(ir::call(ir::Routine::kTruePlaces, {1, length + 1}, {mask, ir::sizes(DType::kI64, {1}, {length})}));
  const Index count = length == 0 ? 0 : op.count_in(places({0, 0}), (example(length) + 3) / 4);
  return ir::map({count, op.input(0).rank()}, [&](const Indices& i) {
    const Indices position = unflatten(Index::of_value(places({0, i[0] + 1})), op.input(0).shape());
    Expr number = index_value(position[0]);
    for (int axis = 1; axis < std::ssize(position); ++axis)
      number = select(holds(i[1] - axis), index_value(position[axis]), number);
    return number;
  });
}

// Each NaN differs from all others. The two zeros are one number, unless TensorFlow hashes the bits of a half type.
Expr key_of(const Expr& value, const Index& place) {
  if (!is_float(value.type())) return cast(DType::kI64, value);
  const Expr quiet_nan = ir::constant(Scalar::from_int(DType::kI64, 0x7ff8'0000'0000'0000));
  const Expr wide = bitcast(DType::kI64, cast(DType::kF64, value));
  const Expr bits =
      is_half(value.type()) ? cast(DType::kI64, bitcast(DType::kU16, value)) : select(equal(value, 0.0), 0.0, wide);
  return select(is_nan(value), quiet_nan | index_value(place), bits);
}

Results unique(OpContext& op) {
  const Tensor& x = op.input(0, 1);
  const DType type = op.output_type(1);
  if (op.attribute<bool>(kKeepsRepeats, false)) {
    require_countable(op, x.dim(0), type);
    return {x, ir::map(x.shape(), [&](const Indices& i) { return number(type, i[0]); })};
  }
  const DistinctKeys keys(op, ir::map(x.shape(), [&](const Indices& i) { return key_of(x(i), i[0]); }));
  const Index count = x.dim(0) == 0 ? 0 : op.count_in(keys.total(), (example(x.dim(0)) + 1) / 2);
  Results results = {ir::map({count}, [&](const Indices& i) { return x({Index::of_value(keys.first_place(i[0]))}); }),
                     ir::map(x.shape(), [&](const Indices& i) { return cast(type, keys.number(i[0])); })};
  if (op.node().outputs.size() > results.size())
    results.push_back(ir::map({count}, [&](const Indices& i) { return cast(type, keys.count(i[0])); }));
  return results;
}

// One stable sort by the part gives all of them.
Results dynamic_partition(OpContext& op) {
  const Tensor& data = op.input(0);
  const int rank = op.input(1).rank();
  op.require(rank <= data.rank(), "the parts have more axes than the data");
  op.require_equal(part(data.shape(), 0, rank), op.input(1).shape(), "the leading sizes of the data and of the parts");
  const Tensor parts = converted(flattened(op.input(1)), DType::kI64);
  const Index& length = parts.dim(0);
  const auto count = op.attribute<int64_t>("num_partitions");
  op.check("a part is out of range", {length},
           [&](const Indices& k) { return within(Index::of_value(parts(k)), count); });
  const DistinctKeys keys(op, parts);
  const Tensor splits = op.stored(splits_of(counts_in_rows(parts, count)));
  const Tensor order = op.stored(ir::scatter(Op::kPut, {length, 1, length}, [&](const Indices& i) {
    const Expr place = splits({clamped(parts({i[2]}), count)}) + cast(DType::kI64, keys.earlier_equals(i[2]));
    return ir::apply(Op::kPut, {place, index_value(i[2]), ir::index_value(0)});
  }));
  const Shape item = tail(data.shape(), rank);
  const Tensor rows = reshaped(data, inserted(item, 0, length));
  Results results;
  for (int64_t one = 0; one < count; ++one) {
    const Index size = length == 0 ? 0 : op.count_in(splits({one + 1}) - splits({one}), example(length) / count + 1);
    results.push_back(ir::map(inserted(item, 0, size), [&](const Indices& i) {
      return rows(with(i, 0, Index::of_value(order({Index::of_value(splits({one})) + i[0], 0}))));
    }));
  }
  return results;
}

constexpr OpRule kSelectionOps[] = {
    finding_sizes("DynamicPartition", kAnyType, dynamic_partition),
    finding_sizes("ParallelDynamicStitch", kAnyType, stitched_by_data),
    finding_sizes("Unique", kAnyType, unique),
    finding_sizes("UniqueWithCounts", kAnyType, unique),
    finding_sizes("Where", kAnyType, where),
};

}  // namespace

DistinctKeys::DistinctKeys(OpContext& op, const Tensor& keys) : length_(keys.dim(0)) {
  require_countable(op, length_ * 2, DType::kI32);
  parts_ = op.stored(ir::call(ir::Routine::kDistinctKeys, {1, length_ * 4 + 1},
                              {reshaped(keys, {1, length_}), ir::sizes(DType::kI64, {1}, {length_})}));
}

// A row that no index names is left open by TensorFlow, and is zeros here.
Results stitched_by_data(OpContext& op) {
  const auto pairs = static_cast<int>(op.inputs().size()) / 2;
  op.require(op.input(0).rank() <= op.input(pairs).rank(), "the indices have more axes than the values");
  const Shape item = tail(op.input(pairs).shape(), op.input(0).rank());
  Expr last = ir::constant(DType::kI32, -1);
  int64_t usual = 0;
  for (int pair = 0; pair < pairs; ++pair) {
    const Tensor& indices = op.input(pair);
    op.require_equal(joined({indices.shape(), item}), op.input(pairs + pair).shape(),
                     "the shapes of indices and values");
    op.check(kBadIndex, indices.shape(), [&](const Indices& k) { return indices(k) >= 0.0; });
    last = max(last, reduce_axes(Op::kMax, indices.shape(), all_axes(indices.rank()), indices)({}));
    usual += example(element_count(indices.shape()));
  }
  const Shape flat = {op.count_in(cast(DType::kI64, last) + 1.0, usual), element_count(item)};
  Tensor rows = filled(flat, ir::constant(op.output_type(), 0));
  for (int pair = 0; pair < pairs; ++pair) {
    const Tensor keys = converted(flattened(op.input(pair)), DType::kI64);
    const Tensor values = reshaped(op.input(pairs + pair), {keys.dim(0), flat[1]});
    rows = ir::scatter(Op::kPut, {flat[0], flat[1], keys.dim(0)}, [&](const Indices& i) {
      return ir::apply(Op::kPut, {keys({i[2]}), values({i[2], i[1]}), rows({i[0], i[1]})});
    });
  }
  return reshaped(rows, inserted(item, 0, flat[0]));
}

std::span<const OpRule> selection_ops() { return kSelectionOps; }

}  // namespace xlalite::ops
