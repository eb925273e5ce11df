#include <gmock/gmock.h>

#include "base/error.h"
#include "cpu/generate.h"
#include "harness.h"
#include "ir/print.h"
#include "plan/plan.h"
#include "programs.h"

// NOLINTBEGIN(readability-identifier-naming): LLVM's names, declared here to keep its headers out.
extern "C" {
void LLVMInitializeAArch64TargetInfo();
void LLVMInitializeAArch64Target();
void LLVMInitializeAArch64TargetMC();
void LLVMInitializeAArch64AsmPrinter();
void LLVMInitializeX86TargetInfo();
void LLVMInitializeX86Target();
void LLVMInitializeX86TargetMC();
void LLVMInitializeX86AsmPrinter();
}
// NOLINTEND(readability-identifier-naming)

namespace xlalite {
namespace {

using harness::Compiled;
using harness::kPrograms;
using harness::with_fixed_sizes;

// Around one vector of each width, and large enough for threads, unrolling and split sums.
constexpr std::pair<int, int> kSizes[] = {{1, 1}, {3, 7}, {2, 8}, {9, 9}, {17, 16}, {33, 67}, {2, 1000}, {300, 130}};

// All tests of this program may generate code for any target.
[[maybe_unused]] const bool kHasBackEnds = [] {
  for (const auto initialize :
       {LLVMInitializeAArch64TargetInfo, LLVMInitializeAArch64Target, LLVMInitializeAArch64TargetMC,
        LLVMInitializeAArch64AsmPrinter, LLVMInitializeX86TargetInfo, LLVMInitializeX86Target,
        LLVMInitializeX86TargetMC, LLVMInitializeX86AsmPrinter}) {
    initialize();
  }
  return true;
}();

class Kernels : public testing::TestWithParam<harness::Example> {};

TEST_P(Kernels, MatchTheInterpreterWithOpenSizesOnEveryTargetThatRunsHere) {
  for (const char* name : {"sse4", "avx2", "avx512", "neon"}) {
    const cpu::Target target = cpu::target_named(name);
    if (!runs_here(target)) continue;
    const Compiled program(GetParam().source, target);
    for (const auto& [n, m] : kSizes) {
      EXPECT_EQ(program.difference_from_interpreter({{"n", n}, {"m", m}}), "") << name << ", " << n << " x " << m;
    }
  }
}

TEST_P(Kernels, MatchTheInterpreterWithFixedSizes) {
  for (const auto& [n, m] : kSizes) {
    EXPECT_EQ(Compiled(with_fixed_sizes(GetParam().source, n, m)).difference_from_interpreter(), "") << n << " x " << m;
  }
}

// The schedules for AVX-512, with instructions that any host has.
TEST_P(Kernels, MatchTheInterpreterWithSixteenLanes) {
  cpu::Target wide = cpu::native_target();
  wide.machine.vector_bytes = 64;
  wide.machine.vector_registers = 32;
  const Compiled open(GetParam().source, wide);
  for (const auto& [n, m] : kSizes)
    EXPECT_EQ(open.difference_from_interpreter({{"n", n}, {"m", m}}), "") << n << " x " << m;
  EXPECT_EQ(Compiled(with_fixed_sizes(GetParam().source, 70, 131), wide).difference_from_interpreter(), "");
}

TEST_P(Kernels, MatchTheInterpreterWhenPlannedForOneCoreOrMany) {
  for (const int cores : {1, 16, 64}) {
    const cpu::Target target = harness::with_eager_threads(cores);
    const Compiled open(GetParam().source, target);
    for (const auto& [n, m] : {std::pair(1, 1), std::pair(33, 67), std::pair(300, 130)})
      EXPECT_EQ(open.difference_from_interpreter({{"n", n}, {"m", m}}), "") << cores << " cores, " << n << " x " << m;
    EXPECT_EQ(Compiled(with_fixed_sizes(GetParam().source, 70, 131), target).difference_from_interpreter(), "")
        << cores;
  }
}

TEST(Batches, RunIndependentChainsSideBySide) {
  std::string source;
  std::string outputs;
  for (int chain = 0; chain < 8; ++chain) {
    source += text(R"(x{0} = input f32[3, {1}]
                      sum{0} = reduce add [i < 3] [j < {1}] exp(x{0}[i, j])
                      all{0} = reduce max [] [i < 3] sum{0}[i]
                      out{0} = map [i < 3, j < {1}] x{0}[i, j] / all{0}[]
                   )",
                   chain, 200 + 8 * chain);
    outputs += text("output out{}\n", chain);
  }
  const cpu::Target target = harness::with_eager_threads(16);
  EXPECT_EQ(Compiled(source + outputs, target).difference_from_interpreter(), "");
  const runtime::Executable executable = harness::backend_for(target).compile(ir::parse(source + outputs).graph);
  EXPECT_GT(runtime::estimate_of(executable.layout, {}, 16).speed_up, 6);
}

TEST(MicroKernels, KeepSixRowsOfFourVectorsInNeonsRegisters) {
  for (const auto& [type, last_lane] : {std::pair(DType::kF32, ".s[3]"), {DType::kF64, ".d[1]"}}) {
    const std::string assembly = cpu::generate(runtime::TileShape{{type, type, type}, 4, true},
                                               cpu::target_named("neon"), cpu::Format::kAssembly);
    EXPECT_THAT(assembly, AllOf(testing::HasSubstr("tiles_of_6_rows"), testing::HasSubstr(last_lane)));
    EXPECT_THAT(assembly, Not(testing::ContainsRegex("q[0-9]+, \\[(sp|x29)")));
  }
}

TEST_P(Kernels, GiveVectorCodeForEveryTarget) {
  if (GetParam().name == "reshape_after_transpose") return;
  const std::pair<const char*, const char*> vector_registers[] = {
      // Scalar floats are in %xmm too, so only the instructions tell.
      {"sse4", "\t((add|sub|mul|div|max|min|movu|shuf)p[sd]|movdqu|p(add|sub|mul|max|min)[a-z]*)\t"},
      {"avx2", "%ymm"},
      {"avx512", "%zmm"},
      {"neon", " v[0-9]+\\.(4s|2d|16b)|\tv[0-9]+\\.(4s|2d|16b)"}};
  for (const auto& [name, registers] : vector_registers) {
    const cpu::Target target = cpu::target_named(name);
    std::string assembly;
    const ir::Graph graph = rewrite::optimize(ir::parse(GetParam().source).graph, target.machine);
    for (const ir::Launch& launch : plan::make_plan(graph, target.machine).launches) {
      assembly += cpu::generate(launch.kernel, target, cpu::Format::kAssembly);
    }
    EXPECT_THAT(assembly, testing::ContainsRegex(registers)) << name;
  }
}

TEST(Vectorize, WorkThatAPixelsChannelsShareRunsAlongThePixels) {
  const std::string source = R"(
      x   = input f64[1000, 3]
      out = map [i < 1000, c < 3] x[i, c] * (exp(x[i, 0]) / (exp(x[i, 1]) + exp(x[i, 2]))))";
  const cpu::Target target = cpu::target_named("avx2");
  const ir::Plan plan = plan::make_plan(rewrite::optimize(ir::parse(source).graph, target.machine), target.machine);
  ASSERT_EQ(plan.launches.size(), 1);
  EXPECT_THAT(cpu::generate(plan.launches[0].kernel, target, cpu::Format::kAssembly), testing::HasSubstr("vdivpd"));
  EXPECT_EQ(Compiled(source).difference_from_interpreter(), "");
}

TEST_P(Kernels, GiveTheSameBitsWithAnyNumberOfThreads) {
  const Compiled program(GetParam().source);
  const harness::Sizes sizes = {{"n", 700}, {"m", 300}};
  EXPECT_TRUE(program.results(sizes, 1).outputs == program.results(sizes, 3).outputs);
}

TEST_P(Kernels, KeepTheirValuesThroughEachPass) {
  const ir::ParsedGraph parsed = ir::parse(with_fixed_sizes(GetParam().source, 150, 260));
  std::mt19937_64 random(2);
  std::vector<Literal> inputs;
  inputs.reserve(parsed.inputs.size());
  for (const ir::Tensor& input : parsed.inputs)
    inputs.push_back(harness::random_literal(input.type(), ir::evaluate(input.shape(), {}), random));
  const ir::Results expected = ir::interpret(parsed.graph, {}, inputs);
  rewrite::optimize(parsed.graph, {}, [&](std::string_view pass, const ir::Graph& graph) {
    EXPECT_EQ(harness::difference(ir::interpret(graph, {}, inputs), expected), "") << pass;
  });
}

TEST_P(Kernels, PrintAsTextThatParsesToTheSameGraph) {
  const ir::Graph graph = rewrite::optimize(ir::parse(GetParam().source).graph, {});
  const ir::Graph again = ir::parse(to_text(graph)).graph;
  EXPECT_TRUE(again.outputs == graph.outputs && again.checks == graph.checks) << to_text(graph) << to_text(again);
}

INSTANTIATE_TEST_SUITE_P(Programs, Kernels, testing::ValuesIn(kPrograms),
                         [](const auto& test) { return std::string(test.param.name); });

TEST(Stitch, SoftmaxAndLayerNormAreOneKernelForEveryShape) {
  for (const harness::Example& example : std::span(kPrograms).first(2)) {
    EXPECT_EQ(Compiled(example.source).kernel_count(), 1U) << example.name;
    for (const auto& [n, m] : {std::pair(4096, 768), {3, 5}, {64, 8000}}) {
      EXPECT_EQ(Compiled(with_fixed_sizes(example.source, n, m)).kernel_count(), 1U) << example.name << " " << n;
    }
  }
}

TEST(Inline, AViewOfAnInputNeedsNoKernel) {
  const Compiled program("x = input f32[n, 6]  y = map [i < 2 * n, j < 3] x[i / 2, i % 2 * 3 + j]");
  EXPECT_EQ(program.kernel_count(), 0U);
  EXPECT_EQ(program.difference_from_interpreter({{"n", 5}}), "");
}

TEST(SplitReductions, ALongSumIsAsExactAsAShortOne) {
  const ir::Graph graph = ir::parse("x = input f32[n]  total = reduce add [] [i < n] x[i]").graph;
  Literal tenths(DType::kF32, {1 << 24});
  std::fill_n(reinterpret_cast<float*>(tenths.data()), tenths.size(), 0.1F);
  const ir::Results results =
      harness::run(harness::backend_for().compile(graph), graph, tenths.dims(), std::span(&tenths, 1));
  EXPECT_NEAR(results.outputs[0].at(0).as_double() / (1 << 24), 0.1, 1e-6);
}

TEST(Weights, ArePackedOnceTheyStayTheSameAndDroppedWhenTheyChange) {
  const int64_t before = harness::context().weights.bytes;
  const Compiled program(
      "x = input f32[n, 300]  w = weight f32[300, 200]  y = reduce add [i < n, j < 200] [k < 300] x[i, k] * w[k, j]");
  EXPECT_EQ(program.difference_from_interpreter({{"n", 20}}), "");
  EXPECT_GE(harness::context().weights.bytes - before, 300 * 200 * 4);
  EXPECT_EQ(program.difference_from_interpreter({{"n", 30}}), "");
  EXPECT_EQ(harness::context().weights.bytes, before);
}

TEST(Plan, TemporariesWhoseLivesDoNotOverlapShareASlot) {
  std::string source = "t0 = input f32[n, n]\n";
  for (int step = 1; step <= 6; ++step) {
    source += text("t{0} = reduce add [i < n, j < n] [k < n] t{1}[i, k] * t{1}[k, j]\n", step, step - 1);
  }
  const ir::Plan plan = plan::make_plan(ir::parse(source).graph, {});
  EXPECT_EQ(plan.launches.size(), 6U);
  EXPECT_EQ(plan.slots.size(), 2U);
}

}  // namespace
}  // namespace xlalite
