// Segment reductions, and scatters into a tensor.
#include "ops/families/shared.h"

namespace xlalite::ops {
namespace {

// Slices of data, each bound for one row of a result that has the shape [rows..., slice...].
struct ScatterUpdates {
  ScatterUpdates(const Shape& result, size_t row_axes, const Tensor& keys, const Tensor& data)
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
    return ir::scatter(fold, {flat[0], columns, keys.dim(0)}, [&](const Indices& i) {
      const Expr element = value(i[2], i[1]);
      return ir::apply(Op::kPut, {keys({i[2]}), element, ir::constant(identity_of(fold, element.type()).value())});
    });
  }

  // One slice after the other, as TensorFlow does.
  Tensor into(const Tensor& tensor, Op fold) const {
    const Tensor before = reshaped(tensor, flat);
    if (tensor.type() == DType::kBool && fold == Op::kAdd) fold = Op::kOr;
    const auto put = [&](const Indices& i) {
      return ir::apply(Op::kPut, {keys({i[2]}), slices({i[2], i[1]}), before({i[0], i[1]})});
    };
    return reshaped(ir::scatter(fold, {flat[0], flat[1], keys.dim(0)}, put), result);
  }

  Tensor finished(const std::function<Expr(const Indices&)>& element) const {
    return reshaped(ir::map(flat, [&](const Indices& i) { return cast(slices.type(), element(i)); }), result);
  }

  Shape result;
  Shape flat;
  Tensor keys;
  Tensor slices;
};

ScatterUpdates segments(OpContext& op, const Index& count) {
  const Tensor& data = op.input(0);
  const Tensor& ids = op.input(1);
  op.require(ids.rank() <= data.rank(), "the ids of shape {} do not fit the data of shape {}", ids.shape(),
             data.shape());
  op.require_equal(part(data.shape(), 0, ids.rank()), ids.shape(),
                   "the leading sizes of the data and the shape of the ids");
  require_countable(op, count, ids.type());
  const Tensor keys = converted(reshaped(ids, {element_count(ids.shape())}), DType::kI64);
  // TensorFlow does not look at the ids of empty slices.
  op.check("an id is out of range", keys.shape(),
           [&](const Indices& k) { return (keys(k) < index_value(count)) | holds(-op.has_elements(data.shape())); });
  return {inserted(tail(data.shape(), ids.rank()), 0, count), 1, keys, data};
}

// A negative id is left out. An empty segment has the finite number that is worst for a maximum or a minimum.
template <Op kFold>
Results unsorted_segments(OpContext& op) {
  op.input(2, 0);
  const ScatterUpdates updates = segments(op, op.dimension(op.size(2)));
  const Tensor total = updates.folded(kFold);
  const DType type = op.output_type();
  return updates.finished([&](const Indices& i) {
    if (kFold == Op::kAdd || kFold == Op::kMul) return total(i);
    const Expr best = cast(total.type(), ir::constant(Scalar::largest_finite(type)));
    const Expr worst = is_float(type) ? -best : cast(total.type(), ir::constant(Scalar::lowest(type)));
    return ir::apply(kFold, {kFold == Op::kMax ? worst : best, total(i)});
  });
}

// The ids must ascend from 0 or more, so the last one gives the number of segments.
ScatterUpdates sorted_segments(OpContext& op) {
  const Tensor& ids = op.input(1, 1);
  op.check("the ids do not ascend", ids.shape(),
           [&](const Indices& k) { return ids(k) >= element_or(ids, {k[0] - 1}, ir::constant(ids.type(), 0)); });
  return segments(op, ir::is_empty(ids.shape()) ? 0 : op.dimension(op.last_size(1) + 1));
}

Tensor sizes_of_segments(const ScatterUpdates& updates) {
  return updates.scatter(Op::kAdd, [](const Index&, const Index&) { return ir::index_value(1); }, 1);
}

// TensorFlow copies a segment of one slice, which keeps a -0, and starts any other sum from +0.
Tensor sums_of_segments(const ScatterUpdates& updates) {
  const DType wide = accumulation_type(updates.slices.type());
  if (!is_float(wide)) return updates.folded(Op::kAdd);
  const Tensor count = sizes_of_segments(updates);
  return ir::scatter(Op::kAdd, {updates.flat[0], updates.flat[1], updates.keys.dim(0)}, [&](const Indices& i) {
    const Expr start = select(equal(count({i[0], 0}), 1.0), ir::constant(wide, -0.0), 0.0);
    return ir::apply(Op::kPut, {updates.keys({i[2]}), cast(wide, updates.slices({i[2], i[1]})), start});
  });
}

Results segment_sum(OpContext& op) {
  const ScatterUpdates updates = sorted_segments(op);
  return updates.finished(sums_of_segments(updates));
}

// An empty segment has the mean 0.
Results segment_mean(OpContext& op) {
  const ScatterUpdates updates = sorted_segments(op);
  const Tensor total = sums_of_segments(updates);
  const Tensor count = sizes_of_segments(updates);
  return updates.finished([&](const Indices& i) { return total(i) / cast(total.type(), max(count({i[0], 0}), 1.0)); });
}

Results bin_counts(OpContext& op) {
  const Tensor& values = op.input(0);
  op.input(1, 0);
  const bool has_rows = op.node().op == "DenseBincount" && values.rank() > 1;
  op.require(!has_rows || values.rank() == 2, "the values have the shape {}", values.shape());
  const Tensor counts =
      binned(op, values, op.input(2), op.dimension(op.size(1)), has_rows ? values.dim(0) : 1,
             [&](const Index& k) { return index_value(has_rows ? unflatten(k, values.shape())[0] : 0); });
  return has_rows ? counts : flattened(counts);
}

// `indices` has the shape [places..., depth], and `updates` has [places..., slice...].
ScatterUpdates places(OpContext& op, const Shape& shape, const Tensor& indices, const Tensor& updates) {
  op.require(indices.rank() >= 2 && !shape.empty(), "the indices of shape {} do not fit the shape {}", indices.shape(),
             shape);
  const int last = indices.rank() - 1;
  const int64_t depth = op.assumptions().pin(indices.dim(last));
  constexpr int64_t kMostDepth = 7;
  op.require(depth >= 1 && depth <= std::min(std::ssize(shape), kMostDepth), "an index has {} numbers", depth);
  const Index count = element_count(erased(indices.shape(), last));
  const Shape expected = joined({erased(indices.shape(), last), tail(shape, static_cast<int>(depth))});
  op.require_equal(expected, updates.shape(), "the shape that the indices ask for and that of the updates");
  op.require(op.assume_source(shape, {count}), "there are indices into an empty tensor");
  require_countable(op, shape[0], indices.type());
  require_countable(op, count * depth, indices.type());

  const Tensor rows = reshaped(indices, {count, depth});
  op.check(kBadIndex, {count}, [&](const Indices& k) {
    Expr inside = ir::boolean(true);
    for (int64_t axis = 0; axis < depth; ++axis)
      inside =
          inside & (rows({k[0], axis}) >= 0.0) & (cast(DType::kI64, rows({k[0], axis})) < index_value(shape[axis]));
    return inside;
  });
  const Tensor keys = ir::map({count}, [&](const Indices& k) {
    Indices at;
    for (int64_t axis = 0; axis < depth; ++axis) at.push_back(Index::of_value(rows({k[0], axis})));
    return index_value(flat_offset(at, std::span(shape).first(depth)));
  });
  return {shape, static_cast<size_t>(depth), keys, updates};
}

Results scatter_nd(OpContext& op) {
  const ScatterUpdates updates = places(op, op.shape(2), op.input(0), op.input(1));
  return updates.finished(updates.folded(Op::kAdd));
}

template <Op kFold>
Results scatter_into(OpContext& op) {
  op.require(op.input(0).type() == op.input(2).type(), "the variable holds {}", op.input(0).type());
  return places(op, op.input(0).shape(), op.input(1), op.input(2)).into(op.input(0), kFold);
}

// The indices name rows of a variable. The updates may be one number for all.
template <Op kFold>
Results scatter_rows(OpContext& op) {
  const Tensor& variable = op.input(0);
  const Shape& indices = op.input(1).shape();
  Tensor updates = op.input(2);
  op.require(variable.rank() > 0 && variable.type() == updates.type(), "the variable is a {}{}", variable.type(),
             variable.shape());
  if (kFold == Op::kDiv)
    op.check("a divisor is zero", updates.shape(), [&](const Indices& i) { return not_equal(updates(i), 0.0); });
  const Shape shape = joined({indices, tail(variable.shape(), 1)});
  if (updates.rank() == 0) updates = filled(shape, updates({}));
  op.require_equal(shape, updates.shape(), "the shape that the indices ask for and that of the updates");
  return with_rows(op, variable, op.input(1), updates, kFold);
}

std::string refuse_ignored_indices(const graph::Node& node) {
  return node.attribute<std::string>("bad_indices_policy", "") == "IGNORE" ? "it ignores bad indices" : "";
}

template <Op kFold>
constexpr OpRule rows_rule(std::string_view name) {
  return {.name = name,
          .categories = kNoCategory,
          .lower = scatter_rows<kFold>,
          .handles = {0},
          .writes = true,
          .is_sparse = true};
}

template <Op kFold>
constexpr OpRule places_rule(std::string_view name, TypeSet types = kNumbers) {
  return {.name = name,
          .categories = kNoCategory,
          .types = types,
          .lower = scatter_into<kFold>,
          .refusal = refuse_ignored_indices,
          .handles = {0},
          .writes = true,
          .is_sparse = true};
}

constexpr OpRule counting_rule(std::string_view name) {
  return {.name = name, .categories = kNoCategory, .types = kNumbers, .lower = bin_counts, .sizes = {1}};
}

constexpr OpRule kScatterOps[] = {
    counting_rule("Bincount"),
    counting_rule("DenseBincount"),
    rows_rule<Op::kAdd>("ResourceScatterAdd"),
    rows_rule<Op::kDiv>("ResourceScatterDiv"),
    rows_rule<Op::kMaxNumber>("ResourceScatterMax"),
    rows_rule<Op::kMinNumber>("ResourceScatterMin"),
    rows_rule<Op::kMul>("ResourceScatterMul"),
    places_rule<Op::kAdd>("ResourceScatterNdAdd"),
    places_rule<Op::kMaxNumber>("ResourceScatterNdMax"),
    places_rule<Op::kMinNumber>("ResourceScatterNdMin"),
    places_rule<Op::kSub>("ResourceScatterNdSub"),
    places_rule<Op::kPut>("ResourceScatterNdUpdate", kAnyType),
    rows_rule<Op::kSub>("ResourceScatterSub"),
    rows_rule<Op::kPut>("ResourceScatterUpdate"),
    {"ScatterNd", kNoCategory, kAnyType, scatter_nd, Work::kData, {2}},
    {"SegmentMean", kNoCategory, kFloats, segment_mean, Work::kData, {1}},
    {"SegmentSum", kNoCategory, kNumbers, segment_sum, Work::kData, {1}},
    {"TensorScatterAdd", kNoCategory, kAnyType, scatter_into<Op::kAdd>},
    {"TensorScatterMax", kNoCategory, kNumbers, scatter_into<Op::kMaxNumber>},
    {"TensorScatterMin", kNoCategory, kNumbers, scatter_into<Op::kMinNumber>},
    {"TensorScatterSub", kNoCategory, kNumbers, scatter_into<Op::kSub>},
    {"TensorScatterUpdate", kNoCategory, kAnyType, scatter_into<Op::kPut>},
    {"UnsortedSegmentMax", kNoCategory, kNumbers, unsorted_segments<Op::kMax>, Work::kData, {2}},
    {"UnsortedSegmentMin", kNoCategory, kNumbers, unsorted_segments<Op::kMin>, Work::kData, {2}},
    {"UnsortedSegmentProd", kNoCategory, kNumbers, unsorted_segments<Op::kMul>, Work::kData, {2}},
    {"UnsortedSegmentSum", kNoCategory, kNumbers, unsorted_segments<Op::kAdd>, Work::kData, {2}},
};

}  // namespace

// Values past the last bin are left out. With no weights, each counts as 1.
Tensor binned(OpContext& op, const Tensor& values, const Tensor& weights, const Index& bins, const Index& rows,
              const std::function<Expr(const Index& place)>& row_of) {
  const bool is_binary = op.attribute<bool>("binary_output", false);
  const bool is_weighted =
      weights.shape() == values.shape() || op.is_non_negative(op.has_elements(weights.shape()) - 1);
  if (is_weighted) op.require_equal(values.shape(), weights.shape(), "the shapes of the values and of their weights");
  const Tensor flat = converted(flattened(values), DType::kI64);
  op.check("a value is negative", flat.shape(), [&](const Indices& k) { return flat(k) >= 0.0; });
  const Tensor keys = ir::map(flat.shape(), [&](const Indices& k) {
    return rows == 1 ? flat(k) : select(flat(k) < index_value(bins), row_of(k[0]) * index_value(bins) + flat(k), -1.0);
  });
  const Tensor ones = filled(flat.shape(), ir::constant(op.output_type(), 1));
  const ScatterUpdates updates({rows, bins}, 2, keys, is_weighted && !is_binary ? weights : ones);
  const Tensor totals = updates.folded(Op::kAdd);
  return updates.finished([&](const Indices& i) { return is_binary ? min(totals(i), 1.0) : totals(i); });
}

Tensor with_rows(OpContext& op, const Tensor& tensor, const Tensor& indices, const Tensor& rows, Op fold) {
  const Index count = element_count(indices.shape());
  const Tensor updates = reshaped(rows, with(tensor.shape(), 0, count));
  return places(op, tensor.shape(), reshaped(indices, {count, 1}), updates).into(tensor, fold);
}

std::span<const OpRule> scatter_ops() { return kScatterOps; }

}  // namespace xlalite::ops
