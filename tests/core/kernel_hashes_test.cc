// A clean-up must leave the kernels alone. This test holds a hash of the loop IR of a few clusters, for two machines.
#include <gtest/gtest.h>

#include <fstream>
#include <sstream>

#include "compiler/compile.h"
#include "cpu/backend.h"
#include "dumps.h"
#include "replay/reference.h"

namespace xlalite {
namespace {

// The dumps of the benchmark have no products.
constexpr std::string_view kProductDumps = R"dump(xlalite dump 2
cluster "attention"
flags ""
function (
q = _Arg() {index = 0} : f32[96, 64]   k = _Arg() {index = 1} : f32[64, 80]   v = _Arg() {index = 2} : f32[80, 64]
scores = MatMul(q, k) : f32   weights = Softmax(scores) : f32   y = MatMul(weights, v) : f32
r = _Retval(y) {index = 0}
)
input f32[96, 64] random 1 -1 1
input f32[64, 80] random 2 -1 1
input f32[80, 64] random 3 -1 1
interpreted
end
xlalite dump 2
cluster "convolution"
flags ""
function (
x = _Arg() {index = 0} : f32[1, 28, 28, 64]   w = _Arg() {index = 1, is_weight = true} : f32[3, 3, 64, 64]
y = Conv2D(x, w) {strides = [1, 1, 1, 1], padding = "SAME"} : f32   z = Relu(y) : f32
r = _Retval(z) {index = 0}
)
input f32[1, 28, 28, 64] random 1 -1 1
input f32[3, 3, 64, 64] random 2 -1 1
interpreted
end
)dump";

std::string content_of_source_file(std::string_view path) {
  return (std::ostringstream() << std::ifstream(text("{}/{}", SOURCE_FOLDER, path)).rdbuf()).str();
}

// With the caches and the cores of no real machine, so that the test gives the same everywhere.
cpu::Target fixed_target(std::string_view name) {
  cpu::Target target = cpu::with_cores(cpu::target_named(name), 2);
  target.machine.l1_bytes = ir::Machine().l1_bytes;
  target.machine.l2_bytes = ir::Machine().l2_bytes;
  return target;
}

Hash hash_of_kernels(const report::ClusterDump& dump, const cpu::Backend& backend) {
  std::string kernels;
  const auto on_stage = [&](std::string_view stage, const std::string& content) {
    if (stage == "kernel") kernels += content;
  };
  const std::vector<ir::Example> examples = ir::examples_of(replay::arguments_of(dump));
  ops::Assumptions assumptions(examples, ops::Generality::kFixedSizes);
  compiler::compile({.function = dump.function, .has_control_flow = true}, assumptions,
                    {.backend = backend, .on_stage = on_stage});
  EXPECT_NE(kernels, "") << dump.name;
  return Hash::of(kernels);
}

TEST(KernelHashes, AreThoseOfTheList) {
  if (!cpu::native_target().is_x86()) GTEST_SKIP() << "only x86-64 can link the kernels of these targets";
  const std::vector<report::ClusterDump> dumps = report::parse_dumps(
      text("{}{}{}", content_of_source_file("bench/fusion.dump"), kProductDumps, harness::kLoopDump));
  std::string hashes;
  for (const std::string_view target : {"avx2", "avx512"}) {
    const cpu::Backend backend(fixed_target(target));
    for (const report::ClusterDump& dump : dumps)
      hashes += text("{} {} {}\n", hash_of_kernels(dump, backend), target, dump.name);
  }
  const std::string new_list = testing::TempDir() + "kernel_hashes.txt";
  const std::string expected = content_of_source_file("tests/core/kernel_hashes.txt");
  if (hashes != expected) std::ofstream(new_list) << hashes;
  EXPECT_EQ(hashes, expected) << "If the kernels are meant to change, copy " << new_list << " to tests/core.";
}

}  // namespace
}  // namespace xlalite
