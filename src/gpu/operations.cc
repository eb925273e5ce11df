#include "base/error.h"
#include "gpu/straight_code.h"

namespace xlalite::gpu {
namespace {

using ir::Op;

std::string cast_text(DType from, DType to, const std::string& value) {
  if (is_half(from)) return text("from_{}({})", from, value);
  if (is_half(to)) return text("to_{}({})", to, value);
  if (to == DType::kBool) return value + " != 0";
  if (!is_float(from) || is_float(to)) return text("({}){}", to, value);
  if (to == DType::kU64) return text("truncated_unsigned({})", value);
  return text("({})truncated<{}>({})", to, to == DType::kI64 || to == DType::kU32 ? "i64" : "i32", value);
}

// Signed numbers must not overflow in C++, so they wrap as unsigned ones.
std::string integer_text(Op op, DType type, const std::string& a, const std::string& b) {
  const std::string_view bits = size_of(type) == 8 ? "u64" : "u32";
  const auto wrapping = [&](std::string_view sign) { return text("({})(({}){} {} {})", type, bits, a, sign, b); };
  switch (op) {
    case Op::kNot: return type == DType::kBool ? "!" + a : text("({})~{}", type, a);
    case Op::kAnd: return wrapping("&");
    case Op::kOr: return wrapping("|");
    case Op::kXor: return wrapping("^");
    case Op::kAdd: return wrapping("+");
    case Op::kSub: return wrapping("-");
    case Op::kMul:
    case Op::kTerm: return wrapping("*");
    case Op::kShiftLeft: return text("({})(({}){} << shift_count({}))", type, bits, a, b);
    case Op::kShiftRight: return text("({})({} >> shift_count({}))", type, a, b);
    case Op::kNeg: return text("({})(0 - ({}){})", type, bits, a);
    case Op::kAbs: return text("{0} > 0 ? {0} : {1}", a, integer_text(Op::kNeg, type, a, b));
    case Op::kDiv: return text("quotient({}, {})", a, b);
    case Op::kRem: return text("remainder_of({}, {})", a, b);
    default: throw InternalError("no CUDA for {} on {}", op, type);
  }
}

// Math functions are CUDA's, as in TensorFlow's own kernels.
std::string float_text(Op op, DType type, std::span<const std::string> operands) {
  const std::string& a = operands[0];
  const auto call = [&](std::string_view name) {
    return text("{}{}({})", name, type == DType::kF32 ? "f" : "", join(operands));
  };
  switch (op) {
    case Op::kNeg: return "-" + a;
    case Op::kAdd: return join(operands, " + ");
    case Op::kSub: return join(operands, " - ");
    case Op::kMul:
    case Op::kTerm: return join(operands, " * ");
    case Op::kDiv: return join(operands, " / ");
    case Op::kAbs: return call("fabs");
    case Op::kRem: return call("fmod");
    case Op::kMulAdd: return call("fma");
    case Op::kNdtri: return call("normcdfinv");
    case Op::kSigmoid: return text("1 / (1 + {})", float_text(Op::kExp, type, std::array{"-" + a}));
    case Op::kDigamma: return text("({})digamma({})", type, a);
    case Op::kScale:
    case Op::kRsqrtEstimate: throw Unsupported("a GPU has no {}", op);
    default: return call(info(op).name);
  }
}

}  // namespace

std::string constant_text(Scalar value) {
  const DType type = value.type();
  if (!is_float(type) || is_half(type)) return text("({}){}ULL", type, value.bits());
  return text("bitcast<{}>(({}){}ULL)", type, unsigned_type(type), value.bits());
}

std::string operation_text(Op op, DType type, DType result, std::span<const std::string> operands) {
  const std::string& a = operands.front();
  const std::string& b = operands.back();
  const std::string or_nan = is_float(type) ? text(" || {0} != {0}", b) : "";
  switch (op) {
    case Op::kCast: return cast_text(type, result, a);
    case Op::kBitcast: return text("bitcast<{}>({})", result, a);
    case Op::kSelect: return text("{} ? {} : {}", a, operands[1], b);
    case Op::kEqual: return join(operands, " == ");
    case Op::kNotEqual: return join(operands, " != ");
    case Op::kLess: return join(operands, " < ");
    case Op::kLessEqual: return join(operands, " <= ");
    case Op::kMax: return text("{0} < {1}{2} ? {1} : {0}", a, b, or_nan);
    case Op::kMin: return text("{1} < {0}{2} ? {1} : {0}", a, b, or_nan);
    case Op::kMaxNumber: return text("{0} < {1} ? {1} : {0}", a, b);
    case Op::kMinNumber: return text("{1} < {0} ? {1} : {0}", a, b);
    default:
      if (op == Op::kAbs && kUnsigned.contains(type)) return a;
      return is_float(type) ? float_text(op, type, operands) : integer_text(op, type, a, b);
  }
}

}  // namespace xlalite::gpu
