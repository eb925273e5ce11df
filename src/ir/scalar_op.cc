#include "ir/scalar_op.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "ir/special_functions.h"

namespace xlalite::ir {
namespace {

constexpr OpInfo kOps[] = {
#define XLALITE_ROW(op, name, arity, types, cost) {name, arity, types, cost},
    XLALITE_SCALAR_OPS(XLALITE_ROW)
#undef XLALITE_ROW
};

bool less(Scalar a, Scalar b) {
  if (is_float(a.type())) return a.as_double() < b.as_double();
  return is_signed(a.type()) ? a.as_int() < b.as_int() : a.bits() < b.bits();
}

bool equal(Scalar a, Scalar b) { return is_float(a.type()) ? a.as_double() == b.as_double() : a == b; }

uint64_t compute_integer(Op op, Scalar a, Scalar b) {
  const bool has_sign = is_signed(a.type());
  const uint64_t widest_shift = bits_of(a.type()) - 1;
  const uint64_t shift = has_sign && b.as_int() < 0 ? 0 : std::min(b.bits(), widest_shift);
  switch (op) {
    case Op::kNot: return ~a.bits();
    case Op::kAnd: return a.bits() & b.bits();
    case Op::kOr: return a.bits() | b.bits();
    case Op::kXor: return a.bits() ^ b.bits();
    case Op::kShiftLeft: return a.bits() << shift;
    case Op::kShiftRight: return has_sign ? a.as_int() >> shift : a.bits() >> shift;
    case Op::kNeg: return -a.bits();
    case Op::kAbs: return has_sign && a.as_int() < 0 ? -a.bits() : a.bits();
    case Op::kAdd: return a.bits() + b.bits();
    case Op::kSub: return a.bits() - b.bits();
    case Op::kMul:
    case Op::kTerm: return a.bits() * b.bits();
    case Op::kDiv:
      if (b.bits() == 0) return 0;
      if (!has_sign) return a.bits() / b.bits();
      return b.as_int() == -1 ? -a.bits() : a.as_int() / b.as_int();
    case Op::kRem: return b.bits() == 0 ? 0 : a.bits() - compute_integer(Op::kDiv, a, b) * b.bits();
    default: throw InternalError("{} is no operation on integers", op);
  }
}

}  // namespace

const OpInfo& info(Op op) { return kOps[static_cast<int>(op)]; }

std::optional<Op> op_named(std::string_view name) {
  const OpInfo* found = std::ranges::find(kOps, name, &OpInfo::name);
  return found == std::end(kOps) ? std::nullopt : std::optional(static_cast<Op>(found - kOps));
}

// Rounding the double result to float gives the correctly rounded float for +, -, *, / and sqrt.
double compute_float(Op op, double a, double b, double c) {
  switch (op) {
    case Op::kNeg: return -a;
    case Op::kAbs: return std::fabs(a);
    case Op::kAdd: return a + b;
    case Op::kSub: return a - b;
    case Op::kMul:
    case Op::kTerm: return a * b;
    case Op::kDiv: return a / b;
    case Op::kRem: return std::fmod(a, b);
    case Op::kMulAdd: return std::fma(a, b, c);
    case Op::kScale: return std::isnan(b) ? b : std::ldexp(a, static_cast<int>(std::clamp(b, -1e4, 1e4)));
    case Op::kFloor: return std::floor(a);
    case Op::kCeil: return std::ceil(a);
    case Op::kRint: return std::nearbyint(a);
    case Op::kSqrt: return std::sqrt(a);
    case Op::kRsqrtEstimate:
    case Op::kRsqrt: return 1 / std::sqrt(a);
    case Op::kExp: return std::exp(a);
    case Op::kExpm1: return std::expm1(a);
    case Op::kLog: return std::log(a);
    case Op::kLog1p: return std::log1p(a);
    case Op::kTanh: return std::tanh(a);
    case Op::kSigmoid: return 1 / (1 + std::exp(-a));
    case Op::kErf: return std::erf(a);
    case Op::kErfc: return std::erfc(a);
    case Op::kSin: return std::sin(a);
    case Op::kCos: return std::cos(a);
    case Op::kPow: return std::pow(a, b);
    case Op::kTan: return std::tan(a);
    case Op::kAsin: return std::asin(a);
    case Op::kAcos: return std::acos(a);
    case Op::kAtan: return std::atan(a);
    case Op::kAtan2: return std::atan2(a, b);
    case Op::kSinh: return std::sinh(a);
    case Op::kCosh: return std::cosh(a);
    case Op::kAsinh: return std::asinh(a);
    case Op::kAcosh: return std::acosh(a);
    case Op::kAtanh: return std::atanh(a);
    case Op::kErfinv: return inverse_erf(a, 1 - std::fabs(a));
    case Op::kNdtri: return std::numbers::sqrt2 * inverse_erf(2 * a - 1, 2 * std::min(a, 1 - a));
    case Op::kLgamma: return log_gamma(a);
    case Op::kDigamma: return digamma(a);
    default: throw InternalError("{} is no operation on floats", op);
  }
}

Scalar compute(Op op, DType result, std::span<const Scalar> operands) {
  const Scalar a = operands[0];
  const Scalar b = operands.size() > 1 ? operands[1] : a;
  const Scalar c = operands.back();
  switch (op) {
    case Op::kCast: return a.cast(result);
    case Op::kBitcast: return Scalar::from_bits(result, a.bits());
    case Op::kSelect: return a.as_bool() ? b : c;
    case Op::kOnlyWhere: return b;
    case Op::kEqual: return Scalar::from_bool(equal(a, b));
    case Op::kNotEqual: return Scalar::from_bool(!equal(a, b));
    case Op::kLess: return Scalar::from_bool(less(a, b));
    case Op::kLessEqual: return Scalar::from_bool(less(a, b) || equal(a, b));
    case Op::kMax: return less(a, b) || !equal(b, b) ? b : a;
    case Op::kMin: return less(b, a) || !equal(b, b) ? b : a;
    case Op::kMaxNumber: return less(a, b) ? b : a;
    case Op::kMinNumber: return less(b, a) ? b : a;
    default: break;
  }
  if (!is_float(result)) return Scalar::from_bits(result, compute_integer(op, a, b));
  return Scalar::from_double(result, compute_float(op, a.as_double(), b.as_double(), c.as_double()));
}

std::optional<Scalar> identity_of(Op op, DType type) {
  if (!info(op).types.contains(type) || is_half(type)) return std::nullopt;
  switch (op) {
    case Op::kAdd:
    case Op::kOr: return Scalar::from_int(type, 0);
    case Op::kMul: return Scalar::from_int(type, 1);
    case Op::kAnd: return Scalar::from_bits(type, ~uint64_t{0});
    case Op::kMax:
    case Op::kMaxNumber: return Scalar::lowest(type);
    case Op::kMin:
    case Op::kMinNumber: return Scalar::highest(type);
    default: return std::nullopt;
  }
}

}  // namespace xlalite::ir
