#include <gmock/gmock.h>

#include <cmath>

#include "base/error.h"
#include "harness.h"

namespace xlalite {
namespace {

using harness::Compiled;

// A convolution with a border of zeros, a bias and a ReLU.
std::string convolution(std::string_view name, std::string_view input, Dims in, int window, int stride,
                        int64_t outputs) {
  const int before = window / 2;
  const std::string row = text("{} * y + a - {}", stride, before);
  const std::string column = text("{} * x + b - {}", stride, before);
  const std::string inside = text("and(and(holds({0}), holds({1} - ({0}))), and(holds({2}), holds({3} - ({2}))))", row,
                                  in[1] - 1, column, in[2] - 1);
  const std::string loops = text("[n < {}, y < {}, x < {}, o < {}]", in[0], (in[1] + stride - 1) / stride,
                                 (in[2] + stride - 1) / stride, outputs);
  return text(R"(
    {0}_w    = weight f32[{1}, {1}, {2}, {3}]
    {0}_sums = reduce add {4} [a < {1}, b < {1}, c < {2}] select({5}, {6}[n, {7}, {8}, c] if({5}), 0) * {0}_w[a, b, c, o]
    {0}      = map {4} max({0}_sums[n, y, x, o] * 0.1 + 1, 0))",
              name, window, in[3], outputs, loops, inside, input, row, column);
}

std::string image(const Dims& dims) { return text("image = input f32[{}]", join(dims)); }

std::vector<std::string> passes_that_change(const std::string& source, const ir::Machine& machine) {
  std::vector<std::string> names;
  rewrite::optimize(ir::parse(source).graph, machine,
                    [&](std::string_view pass, const ir::Graph&) { names.emplace_back(pass); });
  return names;
}

// Small caches bring out the tilings of large tensors.
cpu::Target with_small_caches(int vector_bytes) {
  cpu::Target target = cpu::host_target();
  target.machine = {.vector_bytes = vector_bytes,
                    .vector_registers = vector_bytes == 64 ? 32 : 16,
                    .l1_bytes = 2 << 10,
                    .l2_bytes = 16 << 10};
  return target;
}

TEST(Products, RandomPairsOfConvolutionsMatchTheInterpreter) {
  std::mt19937_64 random(1);
  const auto pick = [&](int least, int most) { return std::uniform_int_distribution(least, most)(random); };
  for (int trial = 0; trial < 40; ++trial) {
    const Dims in = {pick(1, 3), 2 * pick(1, 6), pick(1, 14), pick(1, 20)};
    const int stride = pick(1, 2);
    const Dims between = {in[0], in[1] / stride, (in[2] + stride - 1) / stride, pick(1, 40)};
    std::string source = image(in) + convolution("first", "image", in, pick(1, 3), stride, between[3]);
    source += convolution("second", "first", between, pick(1, 3), pick(1, 2), pick(1, 8));
    const cpu::Target target = trial % 3 == 0 ? cpu::host_target() : with_small_caches(32 * (trial % 3));
    EXPECT_EQ(Compiled(source, target).difference_from_interpreter(), "") << source;
  }
}

TEST(Products, AWindowSharesAKernelWithTheProductBeforeItThroughBands) {
  const std::string source = image({1, 24, 6, 12}) + convolution("wide", "image", {1, 24, 6, 12}, 1, 1, 32) + R"(
    pooled = reduce max [n < 1, y < 12, x < 6, c < 32] [a < 3]
             select(holds(2 * y + a - 1), wide[n, 2 * y + a - 1, x, c] if(holds(2 * y + a - 1)), 0))";
  const cpu::Target target = with_small_caches(32);
  EXPECT_THAT(passes_that_change(source, target.machine), testing::Contains("overlap-bands"));
  EXPECT_EQ(Compiled(source, target).difference_from_interpreter(), "");
}

TEST(Products, DepthwiseWindowsOfEverySizeMatchTheInterpreter) {
  std::mt19937_64 random(2);
  const auto pick = [&](int least, int most) { return std::uniform_int_distribution(least, most)(random); };
  for (int trial = 0; trial < 30; ++trial) {
    const int side = pick(4, 15);
    const int window = pick(2, 9);
    const int stride = pick(1, 2);
    const std::string inside = text("and(and(holds({0}), holds({2} - ({0}))), and(holds({1}), holds({2} - ({1}))))",
                                    text("{} * y + a - 1", stride), text("{} * x + b - 1", stride), side - 1);
    const std::string source = text(R"(
      image = input f32[{0}, {0}, {1}]
      w     = weight f32[{2}, {2}, {1}]
      out   = reduce add [y < {4}, x < {4}, c < {1}] [a < {2}, b < {2}]
              select({5}, image[{3} * y + a - 1, {3} * x + b - 1, c] if({5}), 0) * w[a, b, c])",
                                    side, pick(1, 40), window, stride, side / stride + 1, inside);
    EXPECT_EQ(Compiled(source, with_small_caches(32 << trial % 2)).difference_from_interpreter(), "") << source;
  }
}

TEST(Products, AttentionIsOneKernelWithNoScoreMatrixInMemory) {
  const std::string source = R"(
    q       = input f32[2, n, 16]
    k       = input f32[2, n, 16]
    v       = input f32[2, n, 16]
    scores  = reduce add [h < 2, i < n, j < n] [d < 16] q[h, i, d] * k[h, j, d]
    peak    = reduce max [h < 2, i < n] [j < n] scores[h, i, j]
    e       = map [h < 2, i < n, j < n] exp(scores[h, i, j] - peak[h, i])
    total   = reduce add [h < 2, i < n] [j < n] e[h, i, j]
    weights = map [h < 2, i < n, j < n] e[h, i, j] / total[h, i]
    out     = reduce add [h < 2, i < n, d < 16] [j < n] weights[h, i, j] * v[h, j, d])";
  EXPECT_EQ(Compiled(source).difference_from_interpreter({{"n", 75}}), "");

  const ir::Machine& machine = cpu::host_target().machine;
  const ir::Plan plan = plan::make_plan(rewrite::optimize(ir::parse(source).graph, machine), machine);
  const Dims length = {8192};
  for (const ir::Buffer& buffer : plan.buffers) EXPECT_LE(evaluate(buffer.elements, length), 2 * 8192 * 16);
  for (const ir::Launch& launch : plan.launches) {
    for (const ir::Index& bytes : launch.kernel.scratch_bytes) EXPECT_LE(evaluate(bytes, length), 16 << 20);
  }
}

class Winograd : public testing::Test {
 protected:
  Winograd() {
    std::mt19937_64 random(3);
    for (const ir::Tensor& input : parsed_.inputs)
      inputs_.push_back(harness::random_literal(input.type(), ir::evaluate(input.shape(), {}), random));
  }

  ir::Results run() const {
    return harness::run(harness::backend_for().compile(parsed_.graph), parsed_.graph, {}, inputs_);
  }

  const std::string source_ = image({1, 13, 14, 64}) + convolution("out", "image", {1, 13, 14, 64}, 3, 1, 64);
  const ir::ParsedGraph parsed_ = ir::parse(source_);
  std::vector<Literal> inputs_;
};

TEST_F(Winograd, RoundsNoWorseThanADirectSumInOrder) {
  ASSERT_THAT(passes_that_change(source_, cpu::host_target().machine), testing::Contains("use-winograd"));
  const Literal exact = ir::interpret(parsed_.graph, {}, inputs_).outputs[0];
  const Literal actual = run().outputs[0];
  double squares = 0;
  for (int64_t i = 0; i < exact.size(); ++i) squares += std::pow(actual.at(i).as_double() - exact.at(i).as_double(), 2);
  // In order, each of 576 additions rounds a sum of about sqrt(576 / 2) by a third of 2^-23. The epilogue takes a
  // tenth.
  const double in_order = std::sqrt(576.0) * std::sqrt(576.0 / 2) / 3 * 0x1p-23 * 0.1;
  EXPECT_LT(std::sqrt(squares / static_cast<double>(exact.size())), in_order);
}

TEST_F(Winograd, FailsItsCheckOnAnInfinity) {
  EXPECT_TRUE(run().checks_hold);
  inputs_[0].set(1000, Scalar::from_double(DType::kF32, INFINITY));
  EXPECT_FALSE(run().checks_hold);
}

}  // namespace
}  // namespace xlalite
