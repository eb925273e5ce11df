// Comparisons, selections, and operations on booleans and bits.
#include <cmath>
#include <set>

#include "ops/families/shared.h"

namespace xlalite::ops {
namespace {

Expr greater(const Expr& a, const Expr& b) { return a > b; }
Expr greater_equal(const Expr& a, const Expr& b) { return a >= b; }
Expr is_infinite(const Expr& x) { return equal(abs(x), INFINITY); }
Expr is_finite(const Expr& x) { return abs(x) < INFINITY; }

// A count that is negative or too large shifts all bits out. Eigen clamps it.
template <Op kShift>
Expr generated_shift(const Expr& x, const Expr& count) {
  const double bits = bits_of(x.type());
  const Expr rest = kShift == Op::kShiftRight && is_signed(x.type()) ? x >> (bits - 1) : like(x, 0);
  return select((count >= 0.0) & (count < bits), ir::apply(kShift, {x, count}), rest);
}

template <Op kShift>
Results shift(OpContext& op) {
  return eigen_or_generated<primitive<kShift>, binary<generated_shift<kShift>>>(op);
}

// Adds neighbouring fields of bits, which are twice as wide in each round.
Expr set_bits(const Expr& x) {
  const DType type = size_of(x.type()) == 8 ? DType::kU64 : DType::kU32;
  Expr sum = cast(type, x);
  for (int width = 1; width < bits_of(x.type()); width *= 2) {
    const uint64_t low_fields = ~uint64_t{0} / ((uint64_t{1} << width) + 1);
    const Expr mask = ir::constant(Scalar::from_bits(type, low_fields & (~uint64_t{0} >> (64 - bits_of(x.type())))));
    sum = (sum & mask) + ((sum >> width) & mask);
  }
  return cast(DType::kU8, sum);
}

// The condition is a scalar, has the shape of the values, or chooses whole rows.
Results select_v1(OpContext& op) {
  const Tensor& condition = op.input(0);
  const Tensor& a = op.input(1);
  const Tensor& b = op.input(2);
  op.require_equal(a.shape(), b.shape(), "the shapes of the values");
  const int used = condition.rank() <= 1 ? std::min(condition.rank(), a.rank()) : a.rank();
  op.require_equal(part(a.shape(), 0, used), condition.shape(), "the shapes");
  return ir::map(a.shape(), [&](const Indices& i) { return select(condition(part(i, 0, used)), a(i), b(i)); });
}

Results select_v2(OpContext& op) {
  for (const Tensor& input : op.inputs()) require_rank_at_most(op, input.shape(), 8);
  return primitive<Op::kSelect>(op);
}

Results clip_by_value(OpContext& op) {
  for (const Tensor& bound : {op.input(1), op.input(2)}) {
    if (bound.rank() > 0) op.require_equal(op.input(0).shape(), bound.shape(), "the shapes of the values and a bound");
  }
  const bool has_scalar_bound = op.input(1).rank() == 0 || op.input(2).rank() == 0;
  return elementwise(op, op.inputs(), [&](std::span<const Expr> x) {
    if (!has_scalar_bound)
      return eigen_extreme(op, Op::kMaxNumber, eigen_extreme(op, Op::kMinNumber, x[0], x[2]), x[1]);
    return ir::apply(Op::kMaxNumber, {ir::apply(Op::kMinNumber, {x[0], x[2]}), x[1]});
  });
}

// Whether the shapes are known not to broadcast.
bool shapes_clash(OpContext& op, const Shape& a, const Shape& b) {
  const auto distance = [](const Index& m, const Index& n) { return max(m - n, n - m); };
  Index open_clash = 0;  // It is positive if some of the sizes that an export leaves open do not broadcast.
  for (auto m = a.rbegin(), n = b.rbegin(); m != a.rend() && n != b.rend(); ++m, ++n) {
    if (*m == *n || *m == 1 || *n == 1) continue;
    if (op.is_last_resort() && !(*m - *n).is_constant()) {
      open_clash = max(open_clash, min(min(distance(*m, 1), distance(*n, 1)), distance(*m, *n)));
      continue;
    }
    // Asking the example first spares shapes that do broadcast the guards.
    if (example(*m) == 1 || example(*n) == 1 || example(*m) == example(*n)) continue;
    if (!op.are_equal(*m, 1) && !op.are_equal(*n, 1) && !op.are_equal(*m, *n)) return true;
  }
  return open_clash != 0 && op.assumptions().is_unusual_case(open_clash - 1);
}

// If asked to, gives one scalar for shapes that do not broadcast. On a GPU, that is left to TensorFlow, whose generated
// kernels do not read the attribute.
template <Op kComparison>
Results equality(OpContext& op) {
  const bool gives_scalar = !op.is_for_gpu() && !op.attribute<bool>("incompatible_shape_error", true) &&
                            shapes_clash(op, op.input(0).shape(), op.input(1).shape());
  if (gives_scalar) return filled({}, ir::boolean(kComparison == Op::kNotEqual));
  return primitive<kComparison>(op);
}

Results approximate_equal(OpContext& op) {
  const Tensor& a = op.input(0);
  const Tensor& b = op.input(1);
  const auto tolerance = op.attribute<double>("tolerance");
  op.require_equal(a.shape(), b.shape(), "the shapes");
  return ir::map(a.shape(), [&](const Indices& i) { return abs(a(i) - b(i)) <= tolerance; });
}

Results check_numerics(OpContext& op) {
  check_below(op, "a number is not finite", op.input(0), INFINITY);
  return op.input(0);
}

Results assertion(OpContext& op) {
  op.check("its condition is false", {}, [&](const Indices&) { return op.input(0, 0)({}); });
  return {};
}

// The place in one layout of an axis of another, where a negative one counts from the end.
Results map_axes(OpContext& op) {
  const auto from = op.attribute<std::string>("src_format");
  const auto to = op.attribute<std::string>("dst_format");
  const auto rank = static_cast<double>(from.size());
  const Tensor& axes = op.input(0);
  op.check_ordinary(axes.shape(), [&](const Indices& i) { return (axes(i) >= -rank) & (axes(i) < rank); });
  return ir::map(axes.shape(), [&](const Indices& i) {
    const Expr axis = select(axes(i) < 0.0, axes(i) + rank, axes(i));
    Expr place = axis;
    for (size_t k = 0; k < from.size(); ++k)
      place = select(equal(axis, static_cast<double>(k)), static_cast<double>(to.find(from[k])), place);
    return place;
  });
}

std::string refuse_bad_layouts(const graph::Node& node) {
  const auto from = node.attribute<std::string>("src_format");
  const bool is_valid = (from.size() == 4 || from.size() == 5) &&
                        std::set(from.begin(), from.end()).size() == from.size() &&
                        std::ranges::is_permutation(from, node.attribute<std::string>("dst_format"));
  return is_valid ? "" : "its layouts do not have the same four or five axes";
}

constexpr OpRule kLogicOps[] = {
    {"ApproximateEqual", kPointwise, kFloats, approximate_equal},
    {"Assert", kNoCategory, kBoolean, assertion},
    {"BitwiseAnd", kPointwise, kIntegers, primitive<Op::kAnd>},
    {"BitwiseOr", kPointwise, kIntegers, primitive<Op::kOr>},
    {"BitwiseXor", kPointwise, kIntegers, primitive<Op::kXor>},
    {"CheckNumerics", kNoCategory, kFloats, check_numerics},
    {"CheckNumericsV2", kNoCategory, kFloats, check_numerics},
    {"ClipByValue", kPointwise, kNumbers, clip_by_value},
    with_rare_values({"DataFormatDimMap", kNoCategory, kSizeTypes, map_axes, Work::kData, {}, {}, refuse_bad_layouts}),
    {"Equal", kPointwise, kAnyType, equality<Op::kEqual>},
    {"Greater", kPointwise, kNumbers, binary<greater>},
    {"GreaterEqual", kPointwise, kNumbers, binary<greater_equal>},
    {"Invert", kPointwise, kIntegers, primitive<Op::kNot>},
    {"IsFinite", kPointwise, kFloats, unary<is_finite>},
    {"IsInf", kPointwise, kFloats, unary<is_infinite>},
    {"IsNan", kPointwise, kFloats, unary<ir::is_nan>},
    {"LeftShift", kPointwise, kIntegers, shift<Op::kShiftLeft>},
    {"Less", kPointwise, kNumbers, primitive<Op::kLess>},
    {"LessEqual", kPointwise, kNumbers, primitive<Op::kLessEqual>},
    {"LogicalAnd", kPointwise, kBoolean, primitive<Op::kAnd>},
    {"LogicalNot", kPointwise, kBoolean, primitive<Op::kNot>},
    {"LogicalOr", kPointwise, kBoolean, primitive<Op::kOr>},
    {"NotEqual", kPointwise, kAnyType, equality<Op::kNotEqual>},
    {"PopulationCount", kNoCategory, kIntegers, unary<set_bits>},
    {"RightShift", kPointwise, kIntegers, shift<Op::kShiftRight>},
    {"Select", kPointwise, kAnyType, select_v1},
    {"SelectV2", kPointwise, kAnyType, select_v2},
};

}  // namespace

std::span<const OpRule> logic_ops() { return kLogicOps; }

}  // namespace xlalite::ops
