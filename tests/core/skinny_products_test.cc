#include <gmock/gmock.h>

#include "base/error.h"
#include "cpu/generate.h"
#include "harness.h"
#include "schedule/skinny_product.h"

namespace xlalite {
namespace {

using harness::Compiled;

// With small caches, small matrices count as large.
cpu::Target target_for(int vector_bytes, int cores) {
  cpu::Target target = cpu::native_target();
  target.machine = {.vector_bytes = vector_bytes,
                    .vector_registers = vector_bytes == 64 ? 32 : 16,
                    .l1_bytes = 1 << 10,
                    .l2_bytes = 128,
                    .cores = cores};
  return target;
}

ir::Graph optimized(const std::string& source, const cpu::Target& target) {
  return rewrite::optimize(ir::parse(source).graph, target.machine);
}

// The matrix w[k, n] in some stored form.
std::string matrix(int form, int depth, int columns) {
  const std::string loops = text("[k < {}, n < {}]", depth, columns);
  switch (form) {
    case 0: return text("w = weight f32[{}, {}]\n", depth, columns);
    case 1: return text("t = weight f32[{}, {}]\n w = map {} t[n, k]\n", columns, depth, loops);
    case 2: return text("t = weight bf16[{}, {}]\n w = map {} cast(f32, t[k, n])\n", depth, columns, loops);
    case 3: return text("t = input f16[{}, {}]\n w = map {} cast(f32, t[n, k])\n", columns, depth, loops);
    case 4:
      return text("t = weight i8[{0}, {1}]\n s = weight f32[{1}]\n w = map {2} cast(f32, t[k, n]) * s[n]\n", depth,
                  columns, loops);
    default:
      return text(R"(
        t     = weight i8[{0}, {1}]
        s     = weight f32[{2}, {3}]
        codes = map {4} xor(and(select(holds({5} % 2 - 1), shift_right(t[{6}], 4), t[{6}]), 15), 8) - 8
        w     = map {4} cast(f32, codes[k, n]) * s[k / 16, n]
        )",
                  form == 5 ? depth : columns, (form == 5 ? columns : depth) / 2, (depth + 15) / 16, columns, loops,
                  form == 5 ? "n" : "k", form == 5 ? "k, n / 2" : "n, k / 2");
  }
}
constexpr int kForms = 7;

std::string float_product(int form, int rows, int depth, int columns) {
  return matrix(form, depth, columns) +
         text("x = input f32[{0}, {1}]\n out = reduce add [r < {0}, n < {2}] [k < {1}] x[r, k] * w[k, n]", rows, depth,
              columns);
}

// Bitcasts give every value of a byte.
std::string byte_product(std::string_view left, bool is_transposed, int rows, int depth, int columns) {
  return text(R"(
    a   = input {0}[{1}, {2}]
    b   = weight i8[{4}]
    a2  = map [r < {1}, k < {2}] a[r, k] * 37 + 91
    b2  = map [{6}] b[p, q] * 51 + 77
    x   = map [r < {1}, k < {2}] cast(i32, a2[r, k])
    w   = map [k < {2}, n < {3}] cast(i32, b2[{5}])
    out = reduce add [r < {1}, n < {3}] [k < {2}] x[r, k] * w[k, n])",
              left, rows, depth, columns,
              is_transposed ? text("{}, {}", columns, depth) : text("{}, {}", depth, columns),
              is_transposed ? "n, k" : "k, n",
              is_transposed ? text("p < {}, q < {}", columns, depth) : text("p < {}, q < {}", depth, columns));
}

class SkinnyProducts : public testing::Test {
 protected:
  int pick(int least, int most) { return std::uniform_int_distribution(least, most)(random_); }
  cpu::Target any_target() { return target_for(16 << pick(0, 2), std::array{1, 2, 3, 16, 64}[pick(0, 4)]); }

  std::mt19937_64 random_{5};
};

TEST_F(SkinnyProducts, EveryStoredFormMatchesTheInterpreterAndIsNeverWidenedInMemory) {
  for (int trial = 0; trial < 6 * kForms; ++trial) {
    const int form = trial % kForms;
    const int depth = form == 6 ? 2 * pick(36, 60) : pick(70, 130);
    const int columns = form == 5 ? 2 * pick(40, 90) : pick(70, 330);
    const std::string source = float_product(form, pick(1, 8), depth, columns);
    const cpu::Target target = any_target();
    const std::vector<ir::Tensor> tensors = tensors_in_order(optimized(source, target));
    ASSERT_EQ(std::ranges::count_if(tensors, schedule::is_skinny_product), 1) << source;
    for (const ir::Tensor& tensor : tensors) {
      const bool is_copy = tensor->is_computed() && tensor->varies == ir::Varies::kWithWeights;
      EXPECT_FALSE(is_copy && example(element_count(tensor.shape())) >= int64_t{depth} * columns) << source;
    }
    EXPECT_EQ(Compiled(source, target).difference_from_interpreter(), "") << source;
  }
}

TEST_F(SkinnyProducts, ManyRowsOfEveryStoredFormMatchTheInterpreter) {
  for (int trial = 0; trial < 3 * kForms; ++trial) {
    const std::string source = float_product(trial % kForms, pick(9, 40), 2 * pick(6, 80), 2 * pick(4, 40));
    EXPECT_EQ(Compiled(source, any_target()).difference_from_interpreter(), "") << source;
  }
}

TEST_F(SkinnyProducts, ProductsOfBytesAreExact) {
  for (int trial = 0; trial < 36; ++trial) {
    const int rows = trial % 2 == 0 ? pick(1, 8) : pick(9, 30);
    const std::string source =
        byte_product(std::array{"i8", "u8", "i16"}[trial % 3], pick(0, 1) == 0, rows, pick(40, 140), pick(40, 100));
    const cpu::Target target = any_target();
    std::vector<std::string> passes;
    rewrite::optimize(ir::parse(source).graph, target.machine,
                      [&](std::string_view pass, const ir::Graph&) { passes.emplace_back(pass); });
    EXPECT_THAT(passes, testing::Contains(rows <= 8 ? "find-skinny-products" : "use-dot-instructions")) << source;
    EXPECT_EQ(Compiled(source, target).difference_from_interpreter(), "") << source;
  }
}

TEST_F(SkinnyProducts, ProductsOfBytesUseVnniWhereTheProcessorHasIt) {
  cpu::Target target = cpu::target_named("avx512");
  target.features += ",+avx512vnni";
  const auto assembly = [&](const auto& code) { return cpu::generate(code, target, cpu::Format::kAssembly); };
  EXPECT_THAT(assembly(runtime::TileShape{ir::kBytePairs, 4, true}), testing::HasSubstr("vpdpwssd"));
  for (const bool is_transposed : {false, true}) {
    std::string all;
    const ir::Graph graph = optimized(byte_product("i8", is_transposed, 1, 512, 512), target);
    for (const ir::Launch& launch : plan::make_plan(graph, target.machine).launches) all += assembly(launch.kernel);
    EXPECT_THAT(all, testing::HasSubstr("vpdpwssd"));
  }
}

TEST_F(SkinnyProducts, ADeepProductIsSharedByItsDepth) {
  const std::string source = R"(
    a   = input f32[20011, 5]
    b   = input f32[20011, 9]
    out = reduce add [i < 5, j < 9] [k < 20011] a[k, i] * b[k, j])";
  const cpu::Target target = cpu::with_cores(cpu::native_target(), 3);
  const ir::Plan plan = plan::make_plan(optimized(source, target), target.machine);
  EXPECT_TRUE(std::ranges::any_of(plan.launches, [](const ir::Launch& launch) { return example(launch.tasks) >= 9; }));
  EXPECT_EQ(Compiled(source).difference_from_interpreter(), "");
}

}  // namespace
}  // namespace xlalite
