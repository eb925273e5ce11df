#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "cpu/generate.h"
#include "math_error.h"
#include "plan/plan.h"

namespace xlalite {
namespace {

using ir::Op;

// Random bits, numbers of ordinary size, and the special values.
Literal sample(DType type) {
  std::mt19937_64 random(1);
  std::normal_distribution<double> normal;
  Literal inputs(type, {300'000});
  for (int64_t i = 0; i < inputs.size(); ++i) {
    inputs.set(i, i % 3 == 0 ? Scalar::from_bits(type, random())
                             : Scalar::from_double(type, normal(random) * (i % 3 == 1 ? 1 : 40)));
  }
  const double special[] = {0, INFINITY, NAN, 1, 1e-39, 1e-310, 88.7, 87.3, 709.7, 708.3};
  for (int64_t i = 0; const double value : special) {
    for (const double sign : {1, -1}) inputs.set(i++, Scalar::from_double(type, std::copysign(value, sign)));
  }
  return inputs;
}

class Math : public testing::TestWithParam<std::tuple<Op, DType>> {};

TEST_P(Math, IsWithinFourUlpOnEveryTargetThatRunsHere) {
  const auto [op, type] = GetParam();
  const Literal inputs = sample(type);
  for (const cpu::Target& target : {cpu::native_target(), cpu::target_named("sse4"), cpu::target_named("avx2")}) {
    if (!runs_here(target)) continue;
    harness::MathError error(op, type, target);
    error.measure(inputs);
    EXPECT_LE(error.worst(), 4) << "on " << target.cpu << " at " << error.worst_input();
  }
}

// AVX-512 has steps of its own, and few machines can run them.
TEST_P(Math, CompilesForAvx512) {
  const auto [op, type] = GetParam();
  const cpu::Target target = cpu::target_named("avx512");
  const ir::Graph graph = ir::parse(text("x = input {}[n]  y = map [i < n] {}(x[i])", type, op)).graph;
  const ir::Plan plan = plan::make_plan(graph, target.machine);
  EXPECT_THAT(cpu::generate(plan.launches.at(0).kernel, target, cpu::Format::kAssembly), testing::HasSubstr("%zmm"));
}

INSTANTIATE_TEST_SUITE_P(
    Functions, Math,
    testing::Combine(testing::Values(Op::kExp, Op::kExpm1, Op::kLog, Op::kLog1p, Op::kTanh, Op::kSigmoid, Op::kErf,
                                     Op::kErfc, Op::kSin, Op::kCos, Op::kTan, Op::kRsqrt, Op::kAsin, Op::kAcos,
                                     Op::kAtan, Op::kSinh, Op::kCosh, Op::kAsinh, Op::kAcosh, Op::kAtanh, Op::kErfinv,
                                     Op::kNdtri, Op::kLgamma),
                     testing::Values(DType::kF32, DType::kF64)),
    [](const auto& test) { return text("{}_{}", std::get<0>(test.param), std::get<1>(test.param)); });

}  // namespace
}  // namespace xlalite
