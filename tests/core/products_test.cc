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
  cpu::Target target = cpu::native_target();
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
    const cpu::Target target = trial % 3 == 0 ? cpu::native_target() : with_small_caches(32 * (trial % 3));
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

  const ir::Machine& machine = cpu::native_target().machine;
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

  Literal& pixels() { return inputs_[0]; }
  Literal& taps() { return inputs_[1]; }
  static void set(Literal& literal, int64_t place, double value) {
    literal.set(place, Scalar::from_double(DType::kF32, value));
  }
  void set_pixel(int64_t y, int64_t x, int64_t channels, double value) {
    for (int64_t c = 0; c < channels; ++c) set(pixels(), (y * 14 + x) * 64 + c, value);
  }

  // The exact result, and what it would be if each term were its own magnitude.
  std::pair<double, double> direct_sums(int64_t y, int64_t x, int64_t o) {
    double sum = 0;
    double magnitudes = 0;
    for (int64_t k = 0; k < 9 * 64; ++k) {
      const int64_t row = y + k / 64 / 3 - 1;
      const int64_t column = x + k / 64 % 3 - 1;
      if (row < 0 || row >= 13 || column < 0 || column >= 14) continue;
      const double term =
          pixels().at((row * 14 + column) * 64 + k % 64).as_double() * taps().at(k * 64 + o).as_double();
      sum += term;
      magnitudes += std::abs(term);
    }
    return {std::isnan(sum) ? sum : std::max(sum * 0.1 + 1, 0.0), magnitudes * 0.1 + 1};
  }

  void expect_errors_within_own_terms() {
    const ir::Results results = run();
    ASSERT_TRUE(results.checks_hold);
    for (int64_t i = 0; i < results.outputs[0].size(); ++i) {
      const auto [exact, magnitudes] = direct_sums(i / 64 / 14, i / 64 % 14, i % 64);
      const double actual = results.outputs[0].at(i).as_double();
      if (actual == exact || (std::isnan(actual) && std::isnan(exact))) continue;
      ASSERT_TRUE(std::isfinite(exact)) << "element " << i;
      ASSERT_NEAR(actual, exact, 1e-5 * magnitudes) << "element " << i;
    }
  }

  const std::string source_ = image({1, 13, 14, 64}) + convolution("out", "image", {1, 13, 14, 64}, 3, 1, 64);
  const ir::ParsedGraph parsed_ = ir::parse(source_);
  std::vector<Literal> inputs_;
};

TEST_F(Winograd, RoundsNoWorseThanADirectSumInOrder) {
  ASSERT_THAT(passes_that_change(source_, cpu::native_target().machine), testing::Contains("use-winograd"));
  const Literal exact = ir::interpret(parsed_.graph, {}, inputs_).outputs[0];
  const Literal actual = run().outputs[0];
  double squares = 0;
  for (int64_t i = 0; i < exact.size(); ++i) squares += std::pow(actual.at(i).as_double() - exact.at(i).as_double(), 2);
  // In order, each of 576 additions rounds a sum of about sqrt(576 / 2) by a third of 2^-23. The epilogue takes a
  // tenth.
  const double in_order = std::sqrt(576.0) * std::sqrt(576.0 / 2) / 3 * 0x1p-23 * 0.1;
  EXPECT_LT(std::sqrt(squares / static_cast<double>(exact.size())), in_order);
}

TEST_F(Winograd, LetsNoHugePixelThroughTapsThatAreZeroOrTiny) {
  for (const double others : {1e-9, 0.0}) {
    for (int64_t i = 0; i < taps().size(); ++i) set(taps(), i, i / 64 / 64 == 4 ? 1 : others);
    for (int64_t i = 0; i < pixels().size(); ++i) set(pixels(), i, 1.1);
    set_pixel(4, 4, 64, 1e8);
    set_pixel(9, 7, 1, 1e8);
    set_pixel(12, 13, 64, 1e5);
    set_pixel(0, 9, 3, 1e30);
    expect_errors_within_own_terms();
  }
}

TEST_F(Winograd, LetsNoHugePixelThroughAPrunedFilter) {
  for (int64_t i = 0; i < taps().size(); ++i) {
    if (i % 7 > 1) set(taps(), i, 0);
  }
  set_pixel(5, 6, 1, 1e8);
  set_pixel(10, 1, 1, -1e12);
  expect_errors_within_own_terms();
}

TEST_F(Winograd, SeesHugePixelsThatCancelAcrossChannels) {
  for (int64_t i = 0; i < taps().size(); ++i) set(taps(), i, i / 64 == 4 * 64 ? 1 : (i / 64 == 4 * 64 + 1 ? -1 : 0));
  set_pixel(5, 6, 2, 1e8);
  expect_errors_within_own_terms();
}

TEST_F(Winograd, KeepsAnInfinityInTheWindowsThatHoldIt) {
  set_pixel(1, 1, 1, INFINITY);
  set_pixel(12, 6, 1, NAN);
  expect_errors_within_own_terms();
}

}  // namespace
}  // namespace xlalite
