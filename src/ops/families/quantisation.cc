// Ops that round floats to a grid, as a quantised model would. Each step is in TensorFlow's order, since a last digit
// decides between two points of the grid.
#include <cmath>
#include <limits>

#include "ops/core/helpers.h"

namespace xlalite::ops {
namespace {

// The ends of the range: two scalars, or two vectors along one axis of the values.
struct Ends {
  // A number for each channel, computed once.
  Expr for_channel(const Indices& position,
                   const std::function<Expr(const Expr& low, const Expr& high)>& number) const {
    const Tensor all = ir::map(low.shape(), [&](const Indices& c) { return number(low(c), high(c)); });
    return all(low.rank() == 0 ? Indices() : Indices{position[axis]});
  }
  Axes other_axes(int rank) const { return low.rank() == 0 ? all_axes(rank) : erased(all_axes(rank), axis); }

  Tensor low;
  Tensor high;
  int axis = -1;
};

// With no axis, it is -1.
Ends ends_from(OpContext& op, int place, const Tensor& x, int axis) {
  op.require(axis >= -1 && axis < x.rank(), "the shape {} has no axis {}", x.shape(), axis);
  const Shape shape = axis < 0 ? Shape() : Shape{x.dim(axis)};
  for (const int end : {place, place + 1}) op.require_equal(op.input(end).shape(), shape, "the shapes of the range");
  return {ir::map(shape, op.input(place)), ir::map(shape, op.input(place + 1)), axis};
}

Ends ends_of_attributes(const OpContext& op, DType type) {
  const auto end = [&](std::string_view key) { return filled({}, ir::constant(type, op.attribute<double>(key))); };
  return {end("min"), end("max")};
}

Expr in_range(const Expr& x, const Expr& low, const Expr& high) { return cast(x.type(), (x >= low) & (x <= high)); }

// The grid of the FakeQuant ops, which is nudged so that 0 is one of its points.
class NudgedGrid {
 public:
  NudgedGrid(OpContext& op, int place)
      : first_(op.attribute<bool>("narrow_range", false) ? 1 : 0),
        last_(std::exp2(op.attribute<int64_t>("num_bits", 8)) - 1) {
    const Tensor& x = op.input(place);
    const bool has_channels = op.node().op.find("PerChannel") != std::string::npos;
    op.require(!has_channels || x.rank() > 0, "a scalar has no channels");
    ends = std::ssize(op.inputs()) == place + 1 ? ends_of_attributes(op, x.type())
                                                : ends_from(op, place + 1, x, has_channels ? x.rank() - 1 : -1);
  }

  Expr step(const Indices& i) const {
    return ends.for_channel(i, [&](const Expr& low, const Expr& high) { return step_of(low, high); });
  }
  Expr density(const Indices& i) const {
    return ends.for_channel(i, [&](const Expr& low, const Expr& high) { return density_of(low, high); });
  }
  Expr lowest(const Indices& i) const {
    return ends.for_channel(i, [&](const Expr& low, const Expr& high) { return point(first_, low, high); });
  }
  Expr highest(const Indices& i) const {
    return ends.for_channel(i, [&](const Expr& low, const Expr& high) { return point(last_, low, high); });
  }
  Expr steps_to_zero(const Indices& i) const {
    return ends.for_channel(i, [&](const Expr& low, const Expr& high) {
      return floor(-point(first_, low, high) * density_of(low, high) + 0.5);
    });
  }
  // A range from 0 to 0 has not been learnt yet.
  Expr is_unset(const Indices& i) const {
    return ends.for_channel(i, [](const Expr& low, const Expr& high) { return equal(low, 0.0) & equal(high, 0.0); });
  }

  Ends ends;

 private:
  Expr step_of(const Expr& low, const Expr& high) const { return (high - low) / (last_ - first_); }
  Expr density_of(const Expr& low, const Expr& high) const { return (last_ - first_) / (high - low); }
  Expr point(double number, const Expr& low, const Expr& high) const {
    const Expr zero = round_half_away(min(max(first_ - low / step_of(low, high), first_), last_));
    return (number - select(is_nan(zero), 0.0, zero)) * step_of(low, high);
  }

  double first_;
  double last_;
};

template <bool kDivides>
Results fake_quantise(OpContext& op) {
  const NudgedGrid grid(op, 0);
  return ir::map(op.input(0).shape(), [&](const Indices& i) {
    const Expr above = max(min(op.input(0)(i), grid.highest(i)), grid.lowest(i)) - grid.lowest(i);
    const Expr steps = kDivides ? above / grid.step(i) : above * grid.density(i);
    return select(grid.is_unset(i), 0.0, floor(steps - grid.steps_to_zero(i) + 0.5) * grid.step(i));
  });
}

// The gradient passes where the value lies in the range, and otherwise goes to the end that it lies beyond.
Results fake_quantise_gradient(OpContext& op) {
  const Tensor& gradient = op.input(0);
  const Tensor& x = op.input(1);
  op.require_equal(gradient.shape(), x.shape(), "the shapes");
  const NudgedGrid grid(op, 1);
  Results results = ir::map(x.shape(), [&](const Indices& i) {
    return select(grid.is_unset(i), gradient(i), gradient(i) * in_range(x(i), grid.lowest(i), grid.highest(i)));
  });
  for (size_t output = 1; output < op.node().outputs.size(); ++output) {
    results.push_back(reduce_axes(Op::kAdd, x.shape(), grid.ends.other_axes(x.rank()), [&](const Indices& i) {
      const Expr is_beyond = output == 1 ? x(i) < grid.lowest(i) : x(i) > grid.highest(i);
      return select(grid.is_unset(i), 0.0, gradient(i) * cast(x.type(), is_beyond));
    }));
  }
  return results;
}

// The grid of the QuantizeAndDequantize ops. It is as fine as lets both ends of the range fit.
struct SymmetricGrid {
  SymmetricGrid(const Expr& low, const Expr& high, double first, double last) {
    const double largest =
        low.type() == DType::kF32 ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
    const Expr from_low = select(first * low > 0.0, first / low, largest);
    const Expr from_high = select(last * high > 0.0, last / high, largest);
    const Expr follows_low = from_low < from_high;
    density = select(follows_low, from_low, from_high);
    step = select(follows_low, low / first, high / last);
    lowest = select(follows_low, low, first * step);
    highest = select(follows_low, last * step, high);
  }

  Expr density;
  Expr step;
  Expr lowest;
  Expr highest;
};

Ends range_to_quantise(OpContext& op, bool is_given) {
  const Tensor& x = op.input(0);
  const auto axis = static_cast<int>(op.attribute<int64_t>("axis", -1));
  if (is_given) {
    Ends ends = ends_from(op, 1, x, axis);
    if (axis < 0) op.check("its range is empty", {}, [&](const Indices&) { return ends.low({}) <= ends.high({}); });
    return ends;
  }
  op.require(axis >= -1 && axis < x.rank(), "the shape {} has no axis {}", x.shape(), axis);
  const Axes others = axis < 0 ? all_axes(x.rank()) : erased(all_axes(x.rank()), axis);
  return {reduce_axes(Op::kMinNumber, x.shape(), others, x), reduce_axes(Op::kMaxNumber, x.shape(), others, x), axis};
}

bool is_valid_width(int64_t bits, bool is_signed) { return bits > 0 && bits < (is_signed ? 62 : 63); }

Results quantise_and_dequantise(OpContext& op) {
  const Tensor& x = op.input(0);
  const bool has_bits = op.inputs().size() == 4;
  op.require(!has_bits || (op.input(3).rank() == 0 && x.rank() > 0), "the bits are no scalar, or the input is one");
  const int64_t bits = has_bits ? op.constant(3) : op.attribute<int64_t>("num_bits", 8);
  const bool is_signed = op.attribute<bool>("signed_input", true);
  op.require(is_valid_width(bits, is_signed), "{} bits are out of range", bits);
  const int64_t last = (int64_t{1} << (is_signed ? bits - 1 : bits)) - 1;
  const int64_t first = !is_signed ? 0 : op.attribute<bool>("narrow_range", false) ? -last : -last - 1;
  const bool is_given = op.attribute<bool>("range_given");
  const Ends ends = range_to_quantise(op, is_given);
  return ir::map(x.shape(), [&](const Indices& i) {
    const auto of_grid = [&](Expr SymmetricGrid::* number) {
      return ends.for_channel(i, [&](const Expr& low, const Expr& high) {
        return SymmetricGrid(low, high, static_cast<double>(first), static_cast<double>(last)).*number;
      });
    };
    const Expr inside =
        is_given ? max(min(x(i), of_grid(&SymmetricGrid::highest)), of_grid(&SymmetricGrid::lowest)) : x(i);
    const Expr steps = inside * of_grid(&SymmetricGrid::density);
    const bool rounds_up = op.attribute<std::string>("round_mode", "") == "HALF_UP";
    return (rounds_up ? floor(steps + 0.5) : ir::apply(Op::kRint, {steps})) * of_grid(&SymmetricGrid::step);
  });
}

Results quantise_and_dequantise_gradient(OpContext& op) {
  const Tensor& x = op.input(1);
  op.require_equal(op.input(0).shape(), x.shape(), "the shapes");
  const Ends ends = ends_from(op, 2, x, static_cast<int>(op.attribute<int64_t>("axis", -1)));
  const Tensor zeros = filled(ends.low.shape(), ir::constant(x.type(), 0));
  const Tensor passed = ir::map(x.shape(), [&](const Indices& i) {
    const Indices channel = ends.axis < 0 ? Indices() : Indices{i[ends.axis]};
    return op.input(0)(i) * in_range(x(i), ends.low(channel), ends.high(channel));
  });
  return {passed, zeros, zeros};
}

// Each mode is `(x + shift) * step + start`, with its own rounding.
Results dequantise(OpContext& op) {
  const Tensor& x = op.input(0);
  const Ends ends = ends_from(op, 1, x, static_cast<int>(op.attribute<int64_t>("axis", -1)));
  const auto mode = op.attribute<std::string>("mode");
  const double first = Scalar::lowest(x.type()).as_double();
  const double last = Scalar::highest(x.type()).as_double();
  if (mode == "SCALED" && op.attribute<bool>(kRunsInOneDnn, false)) {
    const bool is_narrow_unsigned = first == 0 && op.attribute<bool>("narrow_range", false);
    op.require(size_of(x.type()) <= 2 && x.rank() >= 1 && x.rank() <= 5 && !is_narrow_unsigned,
               "oneDNN has an answer of its own for this type, rank or range");
  }
  const auto step_of = [&](const Expr& low, const Expr& high) {
    if (mode == "MIN_COMBINED") return (high - low) / (last - first);
    if (mode == "MIN_FIRST") return cast(DType::kF32, cast(DType::kF64, high - low) / (last - first));
    if (first == 0) return high / last;
    const Expr from_low = low / (op.attribute<bool>("narrow_range", false) ? first + 1 : first);
    return select(from_low < high / last, high / last, from_low);
  };
  const auto start_of = [&](const Expr& low, const Expr& high) {
    if (mode == "MIN_COMBINED") return low;
    const Expr step = step_of(low, high);
    return select(equal(low, high), low, round_half_away(low / step) * step) - first * step;
  };
  return ir::map(x.shape(), [&](const Indices& i) {
    const Expr whole = cast(DType::kF32, x(i));
    const Expr scaled = (mode == "MIN_COMBINED" ? whole + -first : whole) * ends.for_channel(i, step_of);
    return cast(op.output_type(), mode == "SCALED" ? scaled : scaled + ends.for_channel(i, start_of));
  });
}

std::string refuse_bad_mode(const graph::Node& node) {
  const auto mode = node.attribute<std::string>("mode");
  const bool is_valid = (mode == "MIN_COMBINED" || node.outputs.at(0).type == DType::kF32) &&
                        (mode != "MIN_FIRST" || node.attribute<int64_t>("axis", -1) == -1);
  return is_valid ? "" : "its mode takes no axis, or not this type";
}

std::string refuse_bad_grid(const graph::Node& node) {
  if (node.attribute<bool>("range_given", false) && node.attribute<int64_t>("axis", -1) != -1 &&
      !node.op.ends_with("V3"))
    return "some versions of TensorFlow reject a range for each channel";
  const auto bits = node.attribute<int64_t>("num_bits", 8);
  const bool is_valid =
      node.op.starts_with("FakeQuant")
          ? bits >= 2 && bits <= 16 && node.attribute<double>("min", 0) < node.attribute<double>("max", 1)
          : is_valid_width(bits, node.attribute<bool>("signed_input", true));
  return is_valid ? "" : "its bits or its range are invalid";
}

constexpr OpRule on_a_grid(std::string_view name, Results (*lower)(OpContext&), InputSet constants = {}) {
  return {name, kNoCategory, {DType::kF32, DType::kF64}, lower, Work::kData, {}, constants, refuse_bad_grid};
}

constexpr OpRule on_a_nudged_grid(std::string_view name, Results (*lower)(OpContext&)) {
  return {name, kNoCategory, {DType::kF32}, lower, Work::kData, {}, {}, refuse_bad_grid};
}

constexpr OpRule kQuantisationOps[] = {
    {.name = "Dequantize",
     .categories = kNoCategory,
     .types = {DType::kI8, DType::kU8, DType::kI16, DType::kU16, DType::kI32},
     .lower = dequantise,
     .refusal = refuse_bad_mode,
     .may_call_kernel = true},
    on_a_nudged_grid("FakeQuantWithMinMaxArgs", fake_quantise<false>),
    on_a_nudged_grid("FakeQuantWithMinMaxArgsGradient", fake_quantise_gradient),
    on_a_nudged_grid("FakeQuantWithMinMaxVars", fake_quantise<true>),
    on_a_nudged_grid("FakeQuantWithMinMaxVarsGradient", fake_quantise_gradient),
    on_a_nudged_grid("FakeQuantWithMinMaxVarsPerChannel", fake_quantise<false>),
    on_a_nudged_grid("FakeQuantWithMinMaxVarsPerChannelGradient", fake_quantise_gradient),
    on_a_grid("QuantizeAndDequantizeV2", quantise_and_dequantise),
    on_a_grid("QuantizeAndDequantizeV3", quantise_and_dequantise, {3}),
    on_a_grid("QuantizeAndDequantizeV4", quantise_and_dequantise),
    on_a_grid("QuantizeAndDequantizeV4Grad", quantise_and_dequantise_gradient),
};

}  // namespace

std::span<const OpRule> quantisation_ops() { return kQuantisationOps; }

}  // namespace xlalite::ops
