// The largest elements of each row, and searches in sorted rows.
#include <bit>
#include <cmath>

#include "ops/families/shared.h"

namespace xlalite::ops {
namespace {

// For one result, a second pass over a row this short takes less than the 0.25 microseconds of the routine's setup.
constexpr int64_t kLongestRowToReduce = 2048;

// The first place of each row's greatest key, as a column. NaN is greater than any number.
Tensor place_of_greatest(const Tensor& keys) {
  const Index& length = keys.dim(1);
  const Tensor peaks = ir::reduce(Op::kMax, {keys.dim(0)}, {length},
                                  [&](const Indices& i, const Indices& r) { return keys({i[0], r[0]}); });
  return ir::reduce(Op::kMin, {keys.dim(0), 1}, {length}, [&](const Indices& i, const Indices& r) {
    const Expr key = keys({i[0], r[0]});
    const Expr is_peak = equal(key, peaks({i[0]})) | ~equal(key, key);
    return select(is_peak, number(DType::kI32, r[0]), number(DType::kI32, length - 1));
  });
}

Results top_k(OpContext& op) {
  const Tensor& x = op.input(0);
  op.input(1, 0);
  op.require(x.rank() >= 1, "the input is a scalar");
  const int last = x.rank() - 1;
  const Index& length = x.dim(last);
  const Index k = op.dimension(op.size(1));
  op.require(op.assume_non_negative(length - k), "a row of the shape {} has fewer than {} elements", x.shape(),
             example(k));
  const Index count = element_count(erased(x.shape(), last));
  require_countable(op, length, DType::kI32);
  require_countable(op, length, op.output_type(1));
  require_countable(op, count, op.output_type(1));
  const Shape shape = with(x.shape(), last, k);
  if (ir::is_empty(shape))
    return {filled(shape, ir::constant(x.type(), 0)), filled(shape, ir::constant(op.output_type(1), 0))};

  const Tensor rows = reshaped(x, {count, length});
  const Tensor keys = converted(rows, accumulation_type(x.type()));
  const Tensor places = places_of_largest(op, keys, k);
  const Tensor values =
      ir::map(places.shape(), [&](const Indices& i) { return rows({i[0], Index::of_value(places(i))}); });
  return {reshaped(values, shape), converted(reshaped(places, shape), op.output_type(1))};
}

// False for a target that is out of range, and for a row that is not finite.
Results in_top_k(OpContext& op) {
  const Tensor& scores = op.input(0, 2);
  const Tensor& targets = op.input(1, 1);
  const Expr k = cast(DType::kI64, op.input(2, 0)({}));
  op.require_equal({scores.dim(0)}, targets.shape(), "the rows and the shape of the targets");
  const Index& classes = scores.dim(1);
  if (ir::is_empty(scores.shape())) return filled(targets.shape(), ir::boolean(false));
  require_countable(op, classes, DType::kI32);
  const Tensor own = ir::map(targets.shape(), [&](const Indices& i) {
    const Expr has_classes = holds(op.has_elements({classes}) - 1);
    return load(scores, {i[0], clamped(targets(i), classes)}, has_classes);
  });
  const auto count = [&](const std::function<Expr(const Expr& score, const Expr& own)>& holds) {
    return reduce_axes(Op::kAdd, scores.shape(), {1},
                       [&](const Indices& i) { return cast(DType::kI32, holds(scores(i), own({i[0]}))); });
  };
  const Tensor better = count([](const Expr& score, const Expr& mine) { return score > mine; });
  const Tensor infinite = count([](const Expr& score, const Expr&) { return ~(abs(score) < INFINITY); });
  return ir::map(targets.shape(), [&](const Indices& i) {
    const Expr target = cast(DType::kI64, targets(i));
    return (target >= 0.0) & (target < index_value(classes)) & equal(infinite(i), 0.0) &
           (cast(DType::kI64, better(i)) < k);
  });
}

// The steps of a binary search, unrolled. They are those of TensorFlow's, so a row that is not sorted gives the same
// too.
template <bool kIsUpper>
Results sorted_search(OpContext& op) {
  const Tensor& rows = op.input(0, 2);
  const Tensor& values = op.input(1, 2);
  op.require_equal({rows.dim(0)}, {values.dim(0)}, "the numbers of rows");
  const Index& length = rows.dim(1);
  require_countable(op, length, DType::kI32);
  require_countable(op, element_count(values.shape()) + 1, DType::kI32);
  // An open length may grow to 16 times the example's.
  const auto usual = static_cast<int>(std::bit_width<uint64_t>(example(length)) + (length.is_constant() ? 0 : 4));
  const int steps = op.surely_non_negative((int64_t{1} << usual) - 1 - length) ? usual : 31;
  Tensor first = filled(values.shape(), ir::constant(DType::kI32, 0));
  Tensor count = filled(values.shape(), number(DType::kI32, length));
  for (int step = 0; step < steps; ++step) {
    const Tensor goes_right = ir::map(values.shape(), [&](const Indices& i) {
      const Expr middle =
          load(rows, {i[0], clamped(first(i) + (count(i) >> 1.0), length)}, holds(op.has_elements({length}) - 1));
      return (count(i) > 0.0) & (kIsUpper ? ~(values(i) < middle) : middle < values(i));
    });
    first = ir::map(values.shape(),
                    [&](const Indices& i) { return first(i) + select(goes_right(i), (count(i) >> 1.0) + 1.0, 0.0); });
    count =
        ir::map(values.shape(), [&](const Indices& i) { return (count(i) - cast(DType::kI32, goes_right(i))) >> 1.0; });
  }
  return converted(first, op.output_type());
}

Literal boundaries_of(const graph::Node& node) {
  const auto found = node.attributes.find("boundaries");
  const auto* given = found == node.attributes.end() ? nullptr : std::get_if<Literal>(&found->second);
  return given == nullptr ? Literal(DType::kF32, {0}) : *given;
}

// Counts the boundaries that a value is not below. An integer is compared as a float.
Results bucketize(OpContext& op) {
  constexpr int64_t kMostComparisons = 64;  // They take as long as the gathers of a search.
  const Tensor x = converted(op.input(0), op.input(0).type() == DType::kF64 ? DType::kF64 : DType::kF32);
  const Literal boundaries = boundaries_of(op.node());
  if (boundaries.size() > kMostComparisons) {
    const Tensor row = converted(ir::constant(boundaries.reshaped({1, boundaries.size()})), x.type());
    return reshaped(op.lower_as("UpperBound", {row, reshaped(x, {1, element_count(x.shape())})})[0], x.shape());
  }
  return ir::map(x.shape(), [&](const Indices& i) {
    Expr bucket = ir::constant(DType::kI32, 0);
    for (int64_t at = 0; at < boundaries.size(); ++at)
      bucket = select(x(i) < boundaries.at(at).as_double(), bucket, static_cast<double>(at + 1));
    return bucket;
  });
}

std::string refuse_unsorted_boundaries(const graph::Node& node) {
  const Literal boundaries = boundaries_of(node);
  for (int64_t at = 0; at < boundaries.size(); ++at) {
    if (!(boundaries.at(std::max<int64_t>(at - 1, 0)).as_double() <= boundaries.at(at).as_double()))
      return "its boundaries do not ascend";
  }
  return "";
}

std::string refuse_unsorted(const graph::Node& node) {
  return node.attribute<bool>("sorted", true) ? "" : "only TensorFlow knows the order that sorted=False gives";
}

constexpr OpRule kSortOps[] = {
    {"Bucketize", kNoCategory, kNumbers, bucketize, Work::kData, {}, {}, refuse_unsorted_boundaries},
    {"InTopKV2", kNoCategory, kSizeTypes, in_top_k},
    {"LowerBound", kNoCategory, kNumbers, sorted_search<false>},
    with_rare_values({"TopKV2", kSort, kNumbers, top_k, Work::kData, {1}, {}, refuse_unsorted}),
    {"UpperBound", kNoCategory, kNumbers, sorted_search<true>},
};

}  // namespace

Tensor places_of_largest(OpContext& op, const Tensor& keys, const Index& k) {
  const Index& count = keys.dim(0);
  const Index& length = keys.dim(1);
  const Shape blocks = {count, ceil_div(length, ir::kTopKBlock)};
  const Index start = ir::axes_of(blocks)[1] * ir::kTopKBlock;
  // The kernel for GPUs has no use for them.
  const Tensor peaks = op.is_for_gpu()
                           ? keys
                           : ir::reduce(Op::kMax, blocks, {min(ir::kTopKBlock, length - start)},
                                        [&](const Indices& i, const Indices& r) { return keys({i[0], start + r[0]}); });
  // For a single result TensorFlow takes a maximum, in which the lanes of its vectors decide what a NaN does.
  if (is_float(keys.type()) && !op.is_for_gpu() && !op.is_standalone() && !op.surely_non_negative(k - 2))
    op.check_ordinary(blocks, [&](const Indices& i) {
      return ~is_nan(peaks(i)) | (op.assumptions().specializes(k) ? ir::boolean(false) : holds(k - 2));
    });

  const bool is_reduction = k == 1 && length.is_constant() && length.constant_term() <= kLongestRowToReduce;
  return is_reduction
             ? place_of_greatest(keys)
             : ir::call(ir::Routine::kTopK, {count, k}, {keys, peaks, ir::sizes(DType::kI64, {2}, {length, k})});
}

std::span<const OpRule> sort_ops() { return kSortOps; }

}  // namespace xlalite::ops
