// Non-maximum suppression.
#include <cmath>

#include "ops/families/shared.h"

namespace xlalite::ops {
namespace {

// For each row of `scores`: the number of boxes that stay, and the place and the score of each.
class Suppression {
 public:
  // `boxes` has the shape [sets, boxes, 4], and each set serves `rows_of_a_set` rows. `most` is at most their number.
  Suppression(OpContext& op, const Tensor& scores, const Tensor& boxes, const Index& rows_of_a_set, const Index& most,
              const Expr& most_overlap, const Expr& least_score, const Expr& sigma)
      : most_(most) {
    require_countable(op, scores.dim(1), DType::kI32);
    op.check("a threshold is out of range", {},
             [&](const Indices&) { return (most_overlap >= 0.0) & (most_overlap <= 1.0) & (sigma >= 0.0); });
    const Tensor settings = ir::map({3}, [&](const Indices& i) {
      return select(holds(i[0] - 2), sigma, select(holds(i[0] - 1), least_score, most_overlap));
    });
    const Tensor sizes = ir::sizes(DType::kI64, {3}, {scores.dim(1), most, rows_of_a_set});
    rows_ =
        op.stored(ir::call(ir::Routine::kSuppress, {scores.dim(0), most * 2 + 1}, {scores, boxes, settings, sizes}));
  }

  Expr count(const Index& row) const { return rows_({row, 0}); }
  // Both are 0 from the count on.
  Expr place(const Index& row, const Index& at) const { return part(row, at, 1); }
  Expr score(const Index& row, const Index& at) const { return bitcast(DType::kF32, part(row, at, 1 + most_)); }

 private:
  Expr part(const Index& row, const Index& at, const Index& first) const {
    const Expr is_there = holds(most_ - 1 - at);
    return select(is_there, load(rows_, {row, first + at}, is_there), 0.0);
  }

  Index most_;
  Tensor rows_;
};

// Each version of the op has one more input or result than the one before.
Results suppress(OpContext& op) {
  const Tensor& scores = op.input(1, 1);
  const Index& count = scores.dim(0);
  op.require_equal(op.input(0).shape(), {count, 4}, "the shape of the boxes and [scores, 4]");
  op.input(2, 0);
  const Index most = op.dimension(op.size(2));
  const auto setting = [&](size_t place, double otherwise) {
    return place < op.inputs().size() ? op.input(static_cast<int>(place), 0)({}) : ir::constant(DType::kF32, otherwise);
  };
  const Suppression found(op, reshaped(scores, {1, count}), op.input(0), 1, min(most, count), setting(3, 0),
                          setting(4, Scalar::largest_finite(DType::kF32).as_double() * -1), setting(5, 0));
  const bool pads = op.attribute<bool>("pad_to_max_output_size", false);
  const Shape shape = {pads ? most : op.count_in(found.count(0), example(min(most, count)))};
  Results results = {ir::map(shape, [&](const Indices& i) { return found.place(0, i[0]); })};
  if (op.node().outputs.size() > 2)
    results.push_back(ir::map(shape, [&](const Indices& i) { return found.score(0, i[0]); }));
  if (op.node().outputs.size() > 1) results.push_back(filled({}, found.count(0)));
  return results;
}

// Suppresses within each class of each image, and keeps the best of an image's classes. Among equal scores TensorFlow's
// order is that of an unstable sort, so with a fallback those are its own to order.
Results suppress_in_classes(OpContext& op) {
  const Tensor& boxes = op.input(0, 4);
  const Tensor& scores = op.input(1, 3);
  if (!op.is_standalone()) throw Unsupported("only TensorFlow knows its order of equal scores");
  const Index& images = scores.dim(0);
  const Index& count = scores.dim(1);
  const Index& classes = scores.dim(2);
  const Index& sets = boxes.dim(2);
  op.require_equal(boxes.shape(), {images, count, sets, 4}, "the shape of the boxes and [images, boxes, sets, 4]");
  const bool is_shared = op.are_equal(sets, 1);
  op.require(is_shared || op.assume_equal(sets, classes), "there is neither one set of boxes nor one for each class");
  const Index each = op.dimension(op.size(2));
  const Index total = op.dimension(op.size(3));
  op.require(op.assume_elements({each, total}), "it may keep no box");
  const Index most = op.assumptions().named(min(each, count));
  const Suppression found(op, reshaped(transposed(scores, {0, 2, 1}), {images * classes, count}),
                          transposed(boxes, {0, 2, 1, 3}), is_shared ? classes : 1, most, op.input(4, 0)({}),
                          op.input(5, 0)({}), ir::constant(DType::kF32, 0));

  // One more column of no box keeps the rows from being empty.
  const Index columns = classes * most + 1;
  const auto in_column = [&](const Index& image, const Index& column) {
    const Index inside = min(column, columns - 2);
    return std::pair(image * classes + floor_div(inside, most), floor_mod(inside, most));
  };
  const Tensor ranked = ir::map({images, columns}, [&](const Indices& i) {
    const auto [row, at] = in_column(i[0], i[1]);
    const Expr is_real = holds(columns - 2 - i[1]);
    const Tensor all = ir::map({images * classes, most}, [&](const Indices& j) {
      return select(number(DType::kI32, j[1]) < found.count(j[0]), found.score(j[0], j[1]), -INFINITY);
    });
    return select(is_real, load(all, {row, at}, is_real), -INFINITY);
  });
  const Index results = op.attribute<bool>("pad_per_class", false) ? min(total, each * classes) : total;
  const Tensor best = places_of_largest(op, ranked, min(results, columns));
  const Tensor winners = ir::map({images, results}, [&](const Indices& i) {
    const Expr column = element_or(best, i, number(DType::kI32, columns - 1));
    return select(ranked({i[0], Index::of_value(column)}) > -INFINITY, column, -1.0);
  });
  const Tensor places = ir::map({images * classes, most}, [&](const Indices& j) { return found.place(j[0], j[1]); });
  const auto if_found = [&](const Indices& i,
                            const std::function<Expr(const Index& column, const Expr& guard)>& value) {
    const Expr column = winners({i[0], i[1]});
    return select(column >= 0.0, value(max(Index::of_value(column), 0), column >= 0.0), 0.0);
  };
  const auto corner = [&](const Indices& i) {
    return if_found(i, [&](const Index& column, const Expr& guard) {
      const auto [row, at] = in_column(i[0], column);
      const Index box = Index::of_value(select(guard, load(places, {row, at}, guard), 0.0));
      const Expr value = load(boxes, {i[0], box, is_shared ? 0 : floor_div(column, most), i[2]}, guard);
      return op.attribute<bool>("clip_boxes", true) ? max(min(value, 1.0), 0.0) : value;
    });
  };
  const auto score = [&](const Indices& i) {
    return if_found(i, [&](const Index& column, const Expr&) { return ranked({i[0], column}); });
  };
  const auto class_of = [&](const Indices& i) {
    return if_found(i, [&](const Index& column, const Expr&) { return number(DType::kF32, floor_div(column, most)); });
  };
  const auto is_found = [&](const Indices& i) { return cast(DType::kI32, winners(i) >= 0.0); };
  return {ir::map({images, results, 4}, corner), ir::map(winners.shape(), score), ir::map(winners.shape(), class_of),
          reduce_axes(Op::kAdd, winners.shape(), {1}, is_found)};
}

std::string refuse_half_thresholds(const graph::Node& node) {
  return node.attribute<DType>("T_threshold", DType::kF32) == DType::kF32 ? "" : "its thresholds are not of float32";
}

constexpr TypeSet kSingle = {DType::kF32};
constexpr OpRule kSuppressionOps[] = {
    finding_sizes("CombinedNonMaxSuppression", kSingle, suppress_in_classes, {2, 3}),
    finding_sizes("NonMaxSuppressionV2", kSingle, suppress, {2}, refuse_half_thresholds),
    finding_sizes("NonMaxSuppressionV3", kSingle, suppress, {2}, refuse_half_thresholds),
    finding_sizes("NonMaxSuppressionV4", kSingle, suppress, {2}, refuse_half_thresholds),
    finding_sizes("NonMaxSuppressionV5", kSingle, suppress, {2}),
};

}  // namespace

std::span<const OpRule> suppression_ops() { return kSuppressionOps; }

}  // namespace xlalite::ops
