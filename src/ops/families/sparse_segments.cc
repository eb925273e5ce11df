// The pooling of looked-up rows, and its gradient. The lookup before it is inlined, so the two are one pass.
#include "ops/core/helpers.h"

namespace xlalite::ops {
namespace {

enum class Combiner : uint8_t { kSum, kMean, kSqrtN };

Tensor checked_keys(OpContext& op, int place, const Index& limit) {
  const Tensor keys = converted(op.input(place, 1), DType::kI64);
  require_countable(op, limit, op.input(place).type());
  op.require(op.assume_source({limit}, keys.shape()), "there are no rows");
  op.check(kBadIndex, keys.shape(),
           [&](const Indices& k) { return (keys(k) >= 0.0) & (keys(k) < index_value(limit)); });
  return keys;
}

// A row that `counts` says to have terms starts from -0, so that its first term keeps its sign.
Tensor added_up(DType type, const Index& rows, const Index& columns, const Tensor& keys,
                const std::function<Expr(const Index& k, const Index& column)>& term, const Tensor& counts = {}) {
  if (ir::is_empty({rows, columns, keys.dim(0)})) return filled({rows, columns}, ir::constant(type, 0));
  return ir::scatter(Op::kAdd, {rows, columns, keys.dim(0)}, [&](const Indices& i) {
    const Expr value = term(i[2], i[1]);
    const Expr start = counts ? select(counts({i[0], 0}) > 0.0, like(value, -0.0), 0.0) : like(value, 0);
    return ir::apply(Op::kPut, {keys({i[2]}), value, start});
  });
}

Tensor counts_of(const Tensor& ids, const Index& segments) {
  return added_up(DType::kI32, segments, 1, ids,
                  [](const Index&, const Index&) { return ir::constant(DType::kI32, 1); });
}

Tensor divisors_of(Combiner combiner, const Tensor& ids, const Index& segments, DType type) {
  if (combiner == Combiner::kSum) return filled({segments}, ir::constant(type, 1));
  const Tensor counts = counts_of(ids, segments);
  return ir::map({segments}, [&](const Indices& i) {
    const Expr count = cast(type, max(counts({i[0], 0}), 1.0));
    return combiner == Combiner::kMean ? count : ir::apply(Op::kSqrt, {count});
  });
}

// Returns the first input as a matrix.
Tensor rows_of_data(OpContext& op) {
  const Tensor& data = op.input(0);
  op.require(data.rank() > 0, "the input is a scalar");
  op.require_equal(op.input(1, 1).shape(), op.input(2).shape(), "the shapes of the indices and of the segments");
  require_countable(op, op.input(1).dim(0), DType::kI32);
  if (!op.is_standalone() && (ir::is_empty(op.input(1).shape()) || !op.assume_elements(data.shape())))
    throw KernelIsBetter();
  return reshaped(data, {data.dim(0), element_count(tail(data.shape(), 1))});
}

Tensor as_result(OpContext& op, const Tensor& rows) {
  return reshaped(converted(rows, op.output_type()), with(op.input(0).shape(), 0, rows.dim(0)));
}

template <Combiner kCombiner>
Results pool(OpContext& op) {
  const Tensor data = rows_of_data(op);
  const DType wide = accumulation_type(data.type());
  const bool is_told = op.inputs().size() > 3;
  if (is_told) op.input(3, 0);
  const Index segments = op.dimension(is_told ? op.size(3) : (op.input(2).dim(0) == 0 ? 0 : op.last_size(2) + 1));
  const Tensor rows = checked_keys(op, 1, data.dim(0));
  const Tensor ids = checked_keys(op, 2, segments);
  op.check("the ids do not ascend", ids.shape(),
           [&](const Indices& k) { return ids(k) >= element_or(ids, {k[0] - 1}, ir::index_value(0)); });
  const auto term = [&](const Index& k, const Index& column) {
    return cast(wide, data({clamped(rows({k}), data.dim(0)), column}));
  };
  const Tensor sums = added_up(wide, segments, data.dim(1), ids, term, counts_of(ids, segments));
  if (kCombiner == Combiner::kSum) return as_result(op, sums);
  const Tensor divisors = divisors_of(kCombiner, ids, segments, sums.type());
  return as_result(op, ir::map(sums.shape(), [&](const Indices& i) { return sums(i) / divisors({i[0]}); }));
}

template <Combiner kCombiner>
Results unpool(OpContext& op) {
  const Tensor dy = converted(rows_of_data(op), accumulation_type(op.input(0).type()));
  op.input(3, 0);
  const Index count = op.dimension(op.size(3));
  const Tensor rows = checked_keys(op, 1, count);
  const Tensor ids = checked_keys(op, 2, dy.dim(0));
  const Tensor divisors = divisors_of(kCombiner, ids, dy.dim(0), dy.type());
  const Tensor shares = ir::map(dy.shape(), [&](const Indices& i) { return dy(i) / divisors({i[0]}); });
  return as_result(op, added_up(dy.type(), count, dy.dim(1), rows, [&](const Index& k, const Index& column) {
                     return shares({clamped(ids({k}), dy.dim(0)), column});
                   }));
}

constexpr OpRule pooling(std::string_view name, Results (*lower)(OpContext&), int sets_size) {
  return {.name = name,
          .categories = kNoCategory,
          .types = kFloats,
          .lower = lower,
          .sizes = {sets_size},
          .may_call_kernel = true};
}

constexpr OpRule kSparseSegmentOps[] = {
    pooling("SparseSegmentMean", pool<Combiner::kMean>, 2),
    pooling("SparseSegmentMeanGrad", unpool<Combiner::kMean>, 3),
    pooling("SparseSegmentMeanWithNumSegments", pool<Combiner::kMean>, 3),
    pooling("SparseSegmentSqrtN", pool<Combiner::kSqrtN>, 2),
    pooling("SparseSegmentSqrtNGrad", unpool<Combiner::kSqrtN>, 3),
    pooling("SparseSegmentSqrtNWithNumSegments", pool<Combiner::kSqrtN>, 3),
    pooling("SparseSegmentSum", pool<Combiner::kSum>, 2),
    pooling("SparseSegmentSumGrad", unpool<Combiner::kSum>, 3),
    pooling("SparseSegmentSumWithNumSegments", pool<Combiner::kSum>, 3),
};

}  // namespace

std::span<const OpRule> sparse_segment_ops() { return kSparseSegmentOps; }

}  // namespace xlalite::ops
