// Math functions. Their errors are in docs/numbers.md.
#include "ops/core/helpers.h"

namespace xlalite::ops {
namespace {

// Grappler's chain of unary ops.
Results composition(OpContext& op) {
  Results value = op.input(0);
  for (const std::string& name : op.attribute<std::vector<std::string>>("op_names")) {
    value = op.lower_as(name, value);
  }
  return value;
}

std::string refuse_unknown_steps(const graph::Node& node) {
  for (const std::string& name : node.attribute<std::vector<std::string>>("op_names")) {
    if (rule_for(name) == nullptr) return text("it holds {}, which is not supported", name);
  }
  return "";
}

// x * f(y), but 0 wherever x is.
template <Op kLogarithm>
Expr times_log(const Expr& x, const Expr& y) {
  return select(equal(x, 0.0), x, x * ir::apply(kLogarithm, {y}));
}

constexpr OpRule kMathOps[] = {
    {"Acos", kPointwise, kFloats, primitive<Op::kAcos>},
    {"Acosh", kPointwise, kFloats, primitive<Op::kAcosh>},
    {"Asin", kPointwise, kFloats, primitive<Op::kAsin>},
    {"Asinh", kPointwise, kFloats, primitive<Op::kAsinh>},
    {"Atan", kPointwise, kFloats, primitive<Op::kAtan>},
    {"Atan2", kPointwise, kFloats, primitive<Op::kAtan2>},
    {"Atanh", kPointwise, kFloats, primitive<Op::kAtanh>},
    {"Cos", kPointwise, kFloats, primitive<Op::kCos>},
    {"Cosh", kPointwise, kFloats, primitive<Op::kCosh>},
    {"Digamma", kPointwise, kFloats, primitive<Op::kDigamma>},
    {"Erf", kPointwise, kFloats, primitive<Op::kErf>},
    {"Erfc", kPointwise, kFloats, primitive<Op::kErfc>},
    {"Erfinv", kPointwise, kFloats, primitive<Op::kErfinv>},
    {"Exp", kPointwise, kFloats, primitive<Op::kExp>},
    {"Expm1", kPointwise, kFloats, primitive<Op::kExpm1>},
    {"Lgamma", kPointwise, kFloats, primitive<Op::kLgamma>},
    {"Log", kPointwise, kFloats, primitive<Op::kLog>},
    {"Log1p", kPointwise, kFloats, primitive<Op::kLog1p>},
    {"Ndtri", kPointwise, kFloats, primitive<Op::kNdtri>},
    {"Rsqrt", kPointwise, kFloats, primitive<Op::kRsqrt>},
    {"Sigmoid", kPointwise, kFloats, primitive<Op::kSigmoid>},
    {"Sin", kPointwise, kFloats, primitive<Op::kSin>},
    {"Sinh", kPointwise, kFloats, primitive<Op::kSinh>},
    {"Sqrt", kPointwise, kFloats, primitive<Op::kSqrt>},
    {"Tan", kPointwise, kFloats, primitive<Op::kTan>},
    {"Tanh", kPointwise, kFloats, primitive<Op::kTanh>},
    {"Xlog1py", kPointwise, kFloats, binary<times_log<Op::kLog1p>>},
    {"Xlogy", kPointwise, kFloats, binary<times_log<Op::kLog>>},
    {"_UnaryOpsComposition", kPointwise, kFloats, composition, Work::kData, {}, {}, refuse_unknown_steps},
};

}  // namespace

std::span<const OpRule> math_ops() { return kMathOps; }

}  // namespace xlalite::ops
