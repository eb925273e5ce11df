// Conversions between element types.
#include <bit>

#include "ops/core/helpers.h"
#include "ops/core/kernel_behaviour.h"

namespace xlalite::ops {
namespace {

// Clears the bits of the fraction that `to` lacks, so that the cast does not round. TensorFlow ignores the request for
// other pairs of types.
Expr truncated_for(DType to, const Expr& x) {
  const DType from = x.type();
  const bool narrows = is_float(from) && is_float(to) && size_of(to) < size_of(from);
  if (!narrows || (from == DType::kF64 && to == DType::kBF16)) return x;
  const auto fraction_bits = [](DType type) { return std::countr_zero(Scalar::from_int(type, 1).bits()); };
  const int dropped = fraction_bits(from) - fraction_bits(to);
  return select(is_nan(x), x, bitcast(from, bitcast(unsigned_type(from), x) >> dropped << dropped));
}

// What TensorFlow makes of a float that a narrow integer cannot hold depends on its place in the tensor: the vector
// loop saturates, and the tail of each thread's share wraps. Where the shares are not known, only TensorFlow can give
// that answer.
Tensor narrowed(OpContext& op, DType to) {
  constexpr int64_t kMostOnOneThread = 8192;  // Eigen starts a second one at some 200,000 cycles.
  const Tensor x = converted(op.input(0), accumulation_type(op.input(0).type()));
  const Index count = element_count(x.shape());
  const auto lanes = op.attribute<int64_t>(kSaturatingLanes, -1);
  const bool knows_shares =
      lanes == 0 || (lanes > 0 && count.is_constant() && count.constant_term() <= kMostOnOneThread);
  // Its vector loop narrows in steps, which saturate alike only from the next wider type.
  const DType wider = size_of(to) == 1 ? DType::kI16 : DType::kI32;
  if (op.is_standalone() && !knows_shares) {  // Any element may be in a vector.
    return ir::map(x.shape(), [&](const Indices& i) {
      const Expr within = min(max(x(i), Scalar::lowest(to).as_double()), Scalar::highest(to).as_double());
      return cast(to, select(is_nan(x(i)), 0.0, within));
    });
  }
  const DType range = knows_shares ? wider : to;
  op.check_ordinary(x.shape(), [&](const Indices& i) {
    return (x(i) > Scalar::lowest(range).as_double() - 1) & (x(i) < Scalar::highest(range).as_double() + 1);
  });
  if (!knows_shares || lanes == 0) return converted(x, to);
  return ir::map(x.shape(), [&](const Indices& i) {
    const Expr whole = cast(DType::kI32, x(i));
    const Expr saturated = min(max(whole, Scalar::lowest(to).as_double()), Scalar::highest(to).as_double());
    const Expr is_in_tail = holds(flat_offset(i, x.shape()) - floor_div(count, lanes) * lanes);
    return cast(to, select(is_in_tail, whole, saturated));
  });
}

// As Arm and PTX convert: what is too large saturates too. NaN is 0, but with PTX only from a narrow float to an int32.
Tensor saturated(OpContext& op, DType to) {
  const Tensor x = converted(op.input(0), accumulation_type(op.input(0).type()));
  const Scalar highest = Scalar::highest(to);
  const bool is_nan_zero = !op.is_for_gpu() || (x.type() == DType::kF32 && to == DType::kI32);
  // TensorFlow's vector loop goes through an int64, and wraps.
  if (x.type() == DType::kF64 && to == DType::kI32 && !op.is_for_gpu() && !op.is_standalone())
    op.check_ordinary(x.shape(), [&](const Indices& i) { return is_nan(x(i)) | (abs(x(i)) < 0x1p31); });
  return ir::map(x.shape(), [&](const Indices& i) {
    const Expr whole =
        select(x(i) >= highest.as_double(), ir::constant(highest), cast(to, is_signed(to) ? x(i) : max(x(i), 0.0)));
    return is_nan_zero ? select(is_nan(x(i)), 0.0, whole) : whole;
  });
}

// An f32 that rounds to the f16 that is nearest to the f64: the neighbour with an odd last bit, unless one is exact.
Expr rounded_to_odd(const Expr& x) {
  const Expr nearest = cast(DType::kF32, x);
  const Expr back = cast(DType::kF64, nearest);
  const Expr towards_zero = bitcast(DType::kU32, nearest) - cast(DType::kU32, abs(back) > abs(x));
  return bitcast(DType::kF32, towards_zero | cast(DType::kU32, not_equal(back, x)));
}

Results convert(OpContext& op) {
  const Tensor& x = op.input(0);
  const DType to = op.output_type();
  if (is_float(x.type()) && is_integer(to) && (size_of(to) < 4 || to == DType::kU32)) return narrowed(op, to);
  if (is_float(x.type()) && is_integer(to) && (op.is_for_gpu() || op.is_for_arm())) return saturated(op, to);
  // A GPU rounds once, and a CPU goes through the nearest f32.
  if (op.is_for_gpu() && x.type() == DType::kF64 && to == DType::kF16)
    return ir::map(x.shape(), [&](const Indices& i) { return cast(to, rounded_to_odd(x(i))); });
  if (!op.attribute<bool>("Truncate", false)) return converted(x, to);
  return ir::map(x.shape(), [&](const Indices& i) { return cast(to, truncated_for(to, x(i))); });
}

// A wide element is a last axis of narrow ones, the lowest first.
Results reinterpret(OpContext& op) {
  const Tensor& x = op.input(0);
  const DType from = x.type();
  const DType to = op.output_type();
  const auto bits_at = [&](const Indices& i) { return bitcast(unsigned_type(from), x(i)); };
  if (size_of(from) == size_of(to)) return ir::map(x.shape(), [&](const Indices& i) { return bitcast(to, x(i)); });
  if (size_of(from) > size_of(to)) {
    return ir::map(inserted(x.shape(), x.rank(), size_of(from) / size_of(to)), [&](const Indices& i) {
      const Expr shift = number(unsigned_type(from), i.back() * bits_of(to));
      return bitcast(to, cast(unsigned_type(to), bits_at(erased(i, x.rank())) >> shift));
    });
  }
  const int parts = size_of(to) / size_of(from);
  const int last = x.rank() - 1;
  op.require(last >= 0 && op.assume_equal(x.dim(last), parts), "the shape {} must end in {}", x.shape(), parts);
  return ir::map(erased(x.shape(), last), [&](const Indices& i) {
    Expr whole = ir::constant(unsigned_type(to), 0);
    for (int part = 0; part < parts; ++part) {
      whole = whole | (cast(whole.type(), bits_at(inserted(i, last, part))) << part * bits_of(from));
    }
    return bitcast(to, whole);
  });
}

std::string refuse_complex_truncation(const graph::Node& node) {
  const bool has_parts = is_complex(node.attribute<DType>("SrcT", DType::kF32)) || is_complex(node.outputs.at(0).type);
  return has_parts && node.attribute<bool>("Truncate", false) ? "it truncates a complex number" : "";
}

bool may_overflow(const graph::Node& node) {
  const DType from = part_type(node.attribute<DType>("SrcT", DType::kOpaque));
  const DType to = node.outputs.at(0).type;
  return is_float(from) && is_integer(to) &&
         (size_of(to) < 4 || to == DType::kU32 || (from == DType::kF64 && to == DType::kI32));
}

constexpr OpRule kCastOps[] = {
    {"Bitcast", kPointwise, kNumbers, reinterpret},
    with_rare_values({"Cast", kPointwise, kAnyType, convert, Work::kSizeMath, {}, {}, refuse_complex_truncation},
                     may_overflow),
};

}  // namespace

std::span<const OpRule> cast_ops() { return kCastOps; }

}  // namespace xlalite::ops
