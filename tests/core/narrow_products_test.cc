// Products of narrow types, with each row of the table of instructions and with its reference.
#include <gmock/gmock.h>

#include "base/text.h"
#include "cpu/dot_instructions.h"
#include "cpu/generate.h"
#include "harness.h"
#include "ir/print.h"
#include "plan/plan.h"

namespace xlalite {
namespace {

// The host's code, planned as if it had an instruction for those elements alone. Without one, it runs their reference.
cpu::Target target_with(const ir::Elements& elements, bool has_instruction) {
  cpu::Target target = cpu::native_target();
  for (const cpu::DotInstruction& row : cpu::dot_instructions()) {
    const size_t at = target.features.find(text("+{}", row.feature));
    if (!has_instruction && at != std::string::npos) target.features[at] = '-';
  }
  target.machine.dot_elements = bit_of(elements);
  return target;
}

std::string kernels_of(const std::string& source, const ir::Machine& machine) {
  std::string all;
  for (const ir::Launch& launch :
       plan::make_plan(rewrite::optimize(ir::parse(source).graph, machine), machine).launches)
    all += to_text(launch.kernel);
  return all;
}

// Its operands are stored as `left` and `right`, and either may be transposed.
std::string narrow_product(DType type, DType left, DType right, const Dims& sizes, int transposes) {
  const auto operand = [&](std::string_view name, DType stored, int64_t rows, int64_t columns, bool is_transposed) {
    return text(R"({0}_stored = input {1}[{2}, {3}]
                   {0}_wide = map [i < {2}, j < {3}] cast({4}, {0}_stored[i, j])
                   {0} = map [i < {5}, j < {6}] {0}_wide[{7}]
                )",
                name, stored, is_transposed ? columns : rows, is_transposed ? rows : columns, type, rows, columns,
                is_transposed ? "j, i" : "i, j");
  };
  return operand("a", left, sizes[0], sizes[1], transposes % 2 == 1) +
         operand("b", right, sizes[1], sizes[2], transposes / 2 == 1) +
         text("out = reduce add [i < {}, j < {}] [k < {}] a[i, k] * b[k, j]", sizes[0], sizes[2], sizes[1]);
}

TEST(NarrowProducts, MatchTheInterpreterWithEachInstructionAndWithItsReference) {
  std::mt19937_64 random(1);
  const auto pick = [&](int least, int most) { return std::uniform_int_distribution(least, most)(random); };
  for (const ir::Elements& elements : {ir::kMixedBytes, ir::kSignedBytes, ir::kBytePairs, ir::kBFloat16Pairs}) {
    for (int trial = 0; trial < 16; ++trial) {
      const cpu::Target target = target_with(elements, trial % 8 < 4);
      const DType left = is_float(elements.type) ? DType::kBF16 : (trial < 8 ? DType::kI8 : DType::kU8);
      const Dims sizes = {pick(is_float(left) ? 16 : 9, 30), trial % 3 == 0 ? 4 * pick(200, 220) : pick(20, 70),
                          pick(17, 100)};
      const std::string source = narrow_product(elements.type, left, elements.right, sizes, trial % 4);
      EXPECT_THAT(kernels_of(source, target.machine),
                  testing::HasSubstr(text("groups of {} {}", elements.terms, elements.left)))
          << source;
      EXPECT_EQ(harness::Compiled(source, target).difference_from_interpreter(), "") << source;
    }
  }
}

TEST(NarrowProducts, UseTheInstructionOfEachRow) {
  for (const cpu::DotInstruction& row : cpu::dot_instructions()) {
    const char* level = row.vector_bytes == 64 ? "avx512" : (row.vector_bytes == 32 ? "avx2" : "neon");
    cpu::Target target = cpu::target_named(level);
    target.is_intel_server = false;
    target = cpu::with_feature(target, row.feature);
    EXPECT_TRUE(target.machine.has_dot(row.elements)) << row.name;
    const runtime::TileShape shape{row.elements, target.machine.vector_registers / 8, true};
    const std::string assembly = cpu::generate(shape, target, cpu::Format::kAssembly);
    EXPECT_THAT(assembly, testing::HasSubstr(text("\t{}\t", row.name)));
    EXPECT_THAT(assembly, Not(testing::ContainsRegex("mm[0-9]+, -?[0-9]*\\(%r[sb]p\\)|q[0-9]+, \\[(sp|x29)")))
        << row.name;
  }
}

TEST(NarrowProducts, AreRoundedOnlyWhereThatGains) {
  const std::string source = narrow_product(DType::kF32, DType::kF32, DType::kF32, {64, 64, 64}, 0);
  const auto rounds = [&](const char* cpu, bool is_allowed) {
    ir::Machine machine = cpu::portable_target(cpu).machine;
    machine.rounds_products = is_allowed;
    return kernels_of(source, machine).find("bf16") != std::string::npos;
  };
  if (!cpu::native_target().is_x86()) GTEST_SKIP() << "only x86 knows its processors by name";
  EXPECT_TRUE(rounds("znver4", true));
  EXPECT_FALSE(rounds("znver4", false));
  EXPECT_FALSE(rounds("znver3", true));
  EXPECT_FALSE(rounds("sapphirerapids", true));
}

}  // namespace
}  // namespace xlalite
