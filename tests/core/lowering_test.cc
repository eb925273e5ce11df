#include <gmock/gmock.h>

#include "graph/text.h"
#include "ir/interpret.h"
#include "ops/control/lower.h"
#include "ops/core/helpers.h"

namespace xlalite::ops {
namespace {

constexpr std::string_view kSum = R"(
  a = _Arg() {index = 0} : f32[?, 3]   b = _Arg() {index = 1} : f32[?, ?]
  sum = AddV2(a, b) : f32   r = _Retval(sum) {index = 0})";

bool serves(const Dims& a, const Dims& b, Generality generality, const Dims& later_a, const Dims& later_b) {
  const ir::Example examples[] = {{DType::kF32, a, std::nullopt}, {DType::kF32, b, std::nullopt}};
  Assumptions assumptions(examples, generality);
  lower(graph::parse(kSum).main, assumptions);
  const ir::Argument later[] = {{DType::kF32, later_a, nullptr}, {DType::kF32, later_b, nullptr}};
  return assumptions.guards().bind(later).has_value();
}

TEST(Guards, AdmitMoreCallsAtEachLevelOfGenerality) {
  EXPECT_TRUE(serves({5, 3}, {5, 3}, Generality::kFixedSizes, {5, 3}, {5, 3}));
  EXPECT_FALSE(serves({5, 3}, {5, 3}, Generality::kFixedSizes, {6, 3}, {6, 3}));
  EXPECT_TRUE(serves({5, 3}, {5, 3}, Generality::kOpenSizes, {1, 3}, {1, 3}));
  EXPECT_FALSE(serves({5, 3}, {5, 3}, Generality::kOpenSizes, {5, 3}, {1, 3}));
  EXPECT_TRUE(serves({5, 3}, {1, 1}, Generality::kOpenSizes, {7, 3}, {7, 3}));
  EXPECT_TRUE(serves({5, 3}, {5, 3}, Generality::kAnySizes, {1, 3}, {9, 1}));
  EXPECT_FALSE(serves({5, 3}, {5, 3}, Generality::kOpenSizes, {0, 3}, {0, 3}));
  EXPECT_TRUE(serves({5, 3}, {5, 3}, Generality::kAnySizes, {0, 3}, {1, 3}));
}

TEST(Guards, AdmitNoCallThatTensorFlowRejects) {
  EXPECT_FALSE(serves({5, 3}, {5, 3}, Generality::kAnySizes, {5, 3}, {4, 3}));
  EXPECT_FALSE(serves({5, 3}, {5, 3}, Generality::kAnySizes, {0, 3}, {2, 3}));
  EXPECT_FALSE(serves({5, 3}, {5, 3}, Generality::kAnySizes, {5, 3}, {3}));
  EXPECT_THAT([] { serves({5, 3}, {4, 3}, Generality::kOpenSizes, {}, {}); },
              testing::ThrowsMessage<InvalidInput>(testing::HasSubstr("sum (AddV2)")));
}

TEST(Layout, IsOneReplaceableFunction) {
  const ir::Example example{DType::kI32, {2, 3}, std::nullopt};
  Assumptions assumptions(std::span(&example, 1), Generality::kFixedSizes);
  const auto column_major = [](DType, int rank) { return rank == 2 ? Axes{1, 0} : Axes{0}; };
  const graph::Graph rows = graph::parse(R"(
    x = _Arg() {index = 0} : i32   axis = Const() {value = i32[] {1}} : i32
    sum = Sum(x, axis) : i32   r = _Retval(sum) {index = 0})")
                                .main;
  const int32_t stored[] = {1, 10, 2, 20, 3, 30};
  const Literal input(DType::kI32, {6}, stored);
  EXPECT_EQ(
      to_text(ir::interpret(lower(rows, assumptions, {.layout = column_major}).program.graph, {}, std::span(&input, 1))
                  .outputs[0]),
      "i32[2] {6, 60}");
}

TEST(Helpers, LiteralsRoundOrRefuse) {
  EXPECT_EQ(Scalar::from_int(DType::kBF16, 257).as_double(), 256);
  EXPECT_EQ(Scalar::from_double(DType::kF16, 1e9), Scalar::highest(DType::kF16));
  EXPECT_THROW(Scalar::from_int(DType::kI8, 128), InvalidInput);
  EXPECT_THROW(Scalar::from_int(DType::kU64, -1), InvalidInput);
  EXPECT_EQ(Literal(DType::kF32, {2, 3}).reshaped({6}).dims(), Dims{6});
  EXPECT_THROW(Literal(DType::kF32, {2, 3}).reshaped({5}), InvalidInput);
}

TEST(Helpers, SumsAccumulateInAtLeast32Bits) {
  EXPECT_EQ(accumulation_type(DType::kBF16), DType::kF32);
  EXPECT_EQ(accumulation_type(DType::kI8), DType::kI32);
  EXPECT_EQ(accumulation_type(DType::kU16), DType::kU32);
  EXPECT_EQ(accumulation_type(DType::kF64), DType::kF64);
}

TEST(Helpers, OneHotTakesAnyAxisAndLabelsOutOfRange) {
  const int8_t labels[] = {1, -1, 0};
  const Tensor hot = one_hot(ir::constant(Literal(DType::kI8, {3}, labels)), 2, 0, ir::constant(DType::kF32, 5),
                             ir::constant(DType::kF32, 0));
  EXPECT_EQ(to_text(ir::interpret({{hot}, {}}, {}, {}).outputs[0]), "f32[2, 3] {0, 0, 5, 5, 0, 0}");
}

}  // namespace
}  // namespace xlalite::ops
