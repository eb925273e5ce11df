// Ops with which gradients work out shapes and axes. Inside a cluster they are size expressions, and they are no
// kernels.
#include <algorithm>
#include <map>

#include "ops/families/shared.h"

namespace xlalite::ops {
namespace {

Tensor size_vector(OpContext& op, const Indices& values) {
  return size_tensor(op, op.output_type(), {std::ssize(values)}, values);
}

Shape with_rank(Shape shape, size_t rank) {
  shape.insert(shape.begin(), std::max(rank, shape.size()) - shape.size(), 1);
  return shape;
}

Results broadcast_args(OpContext& op) {
  const auto stand_in = [&](int place) { return filled(op.shape(place), ir::boolean(false)); };
  const Tensor operands[] = {stand_in(0), stand_in(1)};
  const Shape shape = broadcast_shape_of(op, operands);
  for (const Tensor& operand : operands) broadcast_to(op, operand, shape);
  return size_vector(op, shape);
}

// For each operand, the axes along which its gradient is summed: those of size 1, unless the shapes are equal.
Results broadcast_gradient_args(OpContext& op) {
  const Shape a = with_rank(op.shape(0), op.shape(1).size());
  const Shape b = with_rank(op.shape(1), a.size());
  Indices ones_of_a;
  Indices ones_of_b;
  for (int axis = 0; axis < std::ssize(a); ++axis) {
    const bool a_is_one = op.are_equal(a[axis], 1);
    const bool b_is_one = op.are_equal(b[axis], 1);
    op.require(a_is_one || b_is_one || op.assume_equal(a[axis], b[axis]), "the shapes {} and {} do not broadcast", a,
               b);
    if (a_is_one) ones_of_a.emplace_back(axis);
    if (b_is_one) ones_of_b.emplace_back(axis);
  }
  if (ones_of_a == ones_of_b && op.shape(0).size() == op.shape(1).size()) ones_of_a = ones_of_b = {};
  return {size_vector(op, ones_of_a), size_vector(op, ones_of_b)};
}

// Where each operand of a concatenation begins in its result.
Results concat_offset(OpContext& op) {
  op.input(0, 0);
  const Shape first = op.shape(1);
  const int axis = op.axis(op.constant(0), static_cast<int>(first.size()));
  Results offsets;
  Index begin = 0;
  for (int place = 1; place < std::ssize(op.inputs()); ++place) {
    const Shape shape = op.shape(place);
    op.require(shape.size() == first.size(), "the shapes {} and {} differ in rank", first, shape);
    op.require_equal(erased(first, axis), erased(shape, axis), "the sizes beside the axis");
    offsets.push_back(size_vector(op, with(Indices(first.size()), axis, begin)));
    begin = op.assumptions().shortened(begin + shape[axis]);
  }
  return offsets;
}

// Searches for each number, which is quadratic. If all are found, the input is a permutation.
Results invert_permutation(OpContext& op) {
  const Tensor& x = op.input(0, 1);
  const Tensor places = ir::reduce(Op::kMax, x.shape(), x.shape(), [&](const Indices& i, const Indices& place) {
    return select(equal(x(place), number(x.type(), i[0])), number(x.type(), place[0]), -1.0);
  });
  op.check("its input is no permutation", x.shape(), [&](const Indices& i) { return places(i) >= 0.0; });
  return places;
}

// out[indices[m][k]] = values[m][k], where the last one wins.
Results dynamic_stitch(OpContext& op) {
  if (finds_sizes(op.node())) return stitched_by_data(op);
  constexpr int kPairs = 2;
  std::map<int64_t, Expr> elements;
  for (int pair = 0; pair < kPairs; ++pair) {
    const Tensor& values = op.input(kPairs + pair);
    op.require_equal(op.input(pair).shape(), values.shape(), "the shapes of indices and values");
    for (int64_t offset = 0; const int64_t index : op.constants(pair)) {
      elements[index] = values(unflatten(offset++, values.shape()));
    }
  }
  for (int64_t next = 0; const auto& [index, element] : elements) {
    op.require(index == next++, "the index {} is negative or follows a gap", index);
  }
  return ir::map({std::ssize(elements)}, [&](const Indices& i) {
    Expr chosen = ir::constant(op.output_type(), 0);
    for (const auto& [index, element] : elements) chosen = select(holds(i[0] - index), element, chosen);
    return chosen;
  });
}

std::string refuse_long_vectors(const graph::Node& node) {
  const graph::ValueType& result = node.outputs[0];
  const bool is_short = element_count(result).value_or(INT64_MAX) <= ir::kMostSizeElements && result.shape->size() == 1;
  return is_short ? "" : text("its result is not known to be a vector of at most {} elements", ir::kMostSizeElements);
}

std::string leave_other_stitches(const graph::Node& node) {
  if (node.attribute<int64_t>("N") != 2 || !kSizeTypes.contains(node.outputs[0].type)) return kFindsSizes;
  // The gradient of a reduction stitches a shape. Before Grappler, where loops are judged, nothing else tells that.
  return node.name.ends_with("_grad/DynamicStitch") || refuse_long_vectors(node).empty() ? "" : kFindsSizes;
}

constexpr OpRule kSizeMathOps[] = {
    {"BroadcastArgs", kMisc, kSizeTypes, broadcast_args, Work::kSizeMath, {0, 1}},
    {"BroadcastGradientArgs", kMisc, kSizeTypes, broadcast_gradient_args, Work::kSizeMath, {0, 1}},
    {"ConcatOffset", kMisc, kSizeTypes, concat_offset, Work::kSizeMath, InputSet::all(), {0}},
    {"DynamicStitch", kNoCategory, kAnyType, dynamic_stitch, Work::kSizeMath, {}, {0, 1}, leave_other_stitches},
    {"InvertPermutation", kMisc, kSizeTypes, invert_permutation, Work::kSizeMath, {}, {}, refuse_long_vectors},
};

}  // namespace

std::span<const OpRule> size_math_ops() { return kSizeMathOps; }

}  // namespace xlalite::ops
