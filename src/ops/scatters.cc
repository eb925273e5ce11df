// Segment reductions, and scatters into a tensor.
#include "ops/helpers.h"

namespace xlalite::ops {
namespace {

// Slices of data, each bound for one row of a result that has the shape [rows..., slice...].
struct Deliveries {
  Deliveries(const Shape& result, size_t row_axes, const Tensor& keys, const Tensor& data)
      : result(result),
        flat{element_count(std::span(result).first(row_axes)), element_count(std::span(result).subspan(row_axes))},
        keys(keys),
        slices(reshaped(data, {keys.dim(0), flat[1]})) {}

  // In the flat shape, and in the type that sums are kept in.
  Tensor folded(Op fold) const {
    const DType wide = accumulation_type(slices.type());
    const Op op = wide == DType::kBool ? (fold == Op::kAdd || fold == Op::kMax ? Op::kOr : Op::kAnd) : fold;
    return scatter(op, [&](const Index& k, const Index& column) { return cast(wide, slices({k, column})); }, flat[1]);
  }

  Tensor scatter(Op fold, const std::function<Expr(const Index&, const Index&)>& value, const Index& columns) const {
    return ir::scatter(fold, {flat[0], columns}, keys.dim(0), [&](const Index& k) { return keys({k}); }, value);
  }

  Tensor finished(const std::function<Expr(const Indices&)>& element) const {
    return reshaped(ir::map(flat, [&](const Indices& i) { return cast(slices.type(), element(i)); }), result);
  }

  Shape result;
  Shape flat;
  Tensor keys;
  Tensor slices;
};

Deliveries segments(OpContext& op, const Index& count) {
  const Tensor& data = op.input(0);
  const Tensor& ids = op.input(1);
  op.require(ids.rank() <= data.rank(), "the ids of shape {} do not fit the data of shape {}", ids.shape(),
             data.shape());
  const auto slice = data.shape().begin() + ids.rank();
  op.require_equal(Shape(data.shape().begin(), slice), ids.shape(),
                   "the leading sizes of the data and the shape of the ids");
  const Tensor keys = converted(reshaped(ids, {element_count(ids.shape())}), DType::kI64);
  op.check(keys.shape(), [&](const Indices& k) { return keys(k) < index_value(count); });
  return {inserted(Shape(slice, data.shape().end()), 0, count), 1, keys, data};
}

// A negative id is left out. An empty segment has the finite number that is worst for a maximum or a minimum.
template <Op kFold>
Results unsorted_segments(OpContext& op) {
  op.input(2, 0);
  const Deliveries slices = segments(op, op.dimension(op.size(2)));
  const Tensor total = slices.folded(kFold);
  const DType type = op.output_type();
  return slices.finished([&](const Indices& i) {
    if (kFold == Op::kAdd || kFold == Op::kMul) return total(i);
    const Expr best = cast(total.type(), ir::constant(Scalar::largest_finite(type)));
    const Expr worst = is_float(type) ? -best : cast(total.type(), ir::constant(Scalar::lowest(type)));
    return ir::apply(kFold, {kFold == Op::kMax ? worst : best, total(i)});
  });
}

// The ids must ascend from 0 or more, so the last one gives the number of segments.
Deliveries sorted_segments(OpContext& op) {
  const Tensor& ids = op.input(1, 1);
  op.check(ids.shape(),
           [&](const Indices& k) { return ids(k) >= element_or(ids, {k[0] - 1}, ir::constant(ids.type(), 0)); });
  return segments(op, ir::is_empty(ids.shape()) ? 0 : op.dimension(op.last_size(1) + 1));
}

Results segment_sum(OpContext& op) {
  const Deliveries slices = sorted_segments(op);
  return slices.finished(slices.folded(Op::kAdd));
}

// An empty segment has the mean 0.
Results segment_mean(OpContext& op) {
  const Deliveries slices = sorted_segments(op);
  const Tensor total = slices.folded(Op::kAdd);
  const Tensor count = slices.scatter(Op::kAdd, [](const Index&, const Index&) { return ir::index_value(1); }, 1);
  return slices.finished([&](const Indices& i) { return total(i) / cast(total.type(), max(count({i[0], 0}), 1.0)); });
}

// `indices` has the shape [places..., depth], and `updates` has [places..., slice...].
Deliveries places(OpContext& op, const Shape& shape, const Tensor& indices, const Tensor& updates) {
  op.require(indices.rank() >= 2 && !shape.empty(), "the indices of shape {} do not fit the shape {}", indices.shape(),
             shape);
  const int last = indices.rank() - 1;
  const int64_t depth = op.assumptions().pin(indices.dim(last));
  constexpr int64_t kMostDepth = 7;
  op.require(depth >= 1 && depth <= std::min(std::ssize(shape), kMostDepth), "an index has {} numbers", depth);
  Shape expected = erased(indices.shape(), last);
  const Index count = element_count(expected);
  expected.insert(expected.end(), shape.begin() + depth, shape.end());
  op.require_equal(expected, updates.shape(), "the shape that the indices ask for and that of the updates");
  op.require(count == 0 || !ir::is_empty(shape), "there are indices into an empty tensor");

  const Tensor rows = reshaped(indices, {count, depth});
  const auto position = [&](const Index& k) {
    Indices at;
    for (int64_t axis = 0; axis < depth; ++axis) at.push_back(Index::of_value(rows({k, axis})));
    return at;
  };
  op.check({count}, [&](const Indices& k) {
    Expr inside = ir::boolean(true);
    for (int64_t axis = 0; axis < depth; ++axis)
      inside =
          inside & (rows({k[0], axis}) >= 0.0) & (cast(DType::kI64, rows({k[0], axis})) < index_value(shape[axis]));
    return inside;
  });
  const Tensor keys = ir::map({count}, [&](const Indices& k) {
    return index_value(flat_offset(position(k[0]), std::span(shape).first(depth)));
  });
  return {shape, static_cast<size_t>(depth), keys, updates};
}

Results scatter_nd(OpContext& op) {
  const Deliveries slices = places(op, op.shape(2), op.input(0), op.input(1));
  return slices.finished(slices.folded(Op::kAdd));
}

// tensor[index] = kCombine(tensor[index], the fold of its updates)
template <Op kCombine, Op kFold = kCombine>
Results scatter_into(OpContext& op) {
  const Deliveries slices = places(op, op.input(0).shape(), op.input(1), op.input(2));
  const Tensor total = slices.folded(kFold);
  const Tensor before = converted(reshaped(op.input(0), slices.flat), total.type());
  return slices.finished([&](const Indices& i) {
    return ir::apply(total.type() == DType::kBool ? total->fold : kCombine, {before(i), total(i)});
  });
}

// Of several updates to one place, the last wins.
Results scatter_update(OpContext& op) {
  const Deliveries slices = places(op, op.input(0).shape(), op.input(1), op.input(2));
  const Tensor latest = slices.scatter(Op::kMax, [](const Index& k, const Index&) { return index_value(k); }, 1);
  const Tensor before = reshaped(op.input(0), slices.flat);
  return slices.finished([&](const Indices& i) {
    const Expr is_updated = latest({i[0], 0}) >= 0.0;
    return select(is_updated, load(slices.slices, {Index::of_value(latest({i[0], 0})), i[1]}, is_updated), before(i));
  });
}

constexpr OpRule kRules[] = {
    {"ScatterNd", kNoCategory, kAnyType, scatter_nd, Work::kData, {2}},
    {"SegmentMean", kNoCategory, kFloats, segment_mean, Work::kData, {1}},
    {"SegmentSum", kNoCategory, kNumbers, segment_sum, Work::kData, {1}},
    {"TensorScatterAdd", kNoCategory, kAnyType, scatter_into<Op::kAdd>},
    {"TensorScatterMax", kNoCategory, kNumbers, scatter_into<Op::kMaxNumber>},
    {"TensorScatterMin", kNoCategory, kNumbers, scatter_into<Op::kMinNumber>},
    {"TensorScatterSub", kNoCategory, kNumbers, scatter_into<Op::kSub, Op::kAdd>},
    {"TensorScatterUpdate", kNoCategory, kAnyType, scatter_update},
    {"UnsortedSegmentMax", kNoCategory, kNumbers, unsorted_segments<Op::kMax>, Work::kData, {2}},
    {"UnsortedSegmentMin", kNoCategory, kNumbers, unsorted_segments<Op::kMin>, Work::kData, {2}},
    {"UnsortedSegmentProd", kNoCategory, kNumbers, unsorted_segments<Op::kMul>, Work::kData, {2}},
    {"UnsortedSegmentSum", kNoCategory, kNumbers, unsorted_segments<Op::kAdd>, Work::kData, {2}},
};

}  // namespace

std::span<const OpRule> scatter_ops() { return kRules; }

}  // namespace xlalite::ops
