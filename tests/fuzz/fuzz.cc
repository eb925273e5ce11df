// One libFuzzer program for all our parsers. The variable PARSER names one; with SEEDS, it first writes examples there.
#include <cstdlib>
#include <fstream>

#include "compiler/serialize.h"
#include "dumps.h"
#include "graph/text.h"
#include "ir/parse.h"
#include "ir/print.h"
#include "plan/plan.h"
#include "programs.h"
#include "report/cluster_dump.h"

namespace xlalite {
namespace {

using Seeds = std::vector<std::string>;

struct Target {
  void (*parse)(std::string_view);
  Seeds (*seeds)();
};

void parse_flags(std::string_view source) {
  flags::Flags flags;
  flags::parse(flags, source);
  to_text(flags);
}

Seeds flag_seeds() {
  Seeds seeds = {"--tf_xla_ops_to_cluster='fusible, MatMul' # A comment.\n--tf_xla_auto_jit=single-gpu(2)"};
  for (const flags::Flag& flag : flags::table()) seeds.push_back(text("--{}=\"{}\"", flag.name, flag.value_in({})));
  return seeds;
}

Seeds dump_seeds() {
  return {
      std::string(harness::kLoopDump), std::string(harness::kUpdateDump),
      R"(xlalite dump 1 cluster c flags "" function () input list f32[-1] -1 {unset, optional {nothing}} error "e" end)",
      std::string(harness::kSeededDump),
      R"(xlalite dump 2 cluster c flags "" function () input f32[4, 5] random 7 -1.5 2 special interpreted end)"};
}

Seeds graph_seeds() {
  Seeds seeds = {R"(@f { a = A() {x = float(0.5), y = ["s"], z = [1], t = true} ! @"cpu" : f32[?], variant } b = B())"};
  for (const std::string& dump : dump_seeds()) seeds.push_back(to_text(report::parse_dump(dump).function));
  return seeds;
}

Seeds ir_seeds() {
  Seeds seeds;
  for (const harness::Example& example : harness::kPrograms) seeds.emplace_back(example.source);
  return seeds;
}

Seeds entry_seeds() {
  Seeds seeds;
  for (const std::string& source : ir_seeds()) {
    const runtime::ProgramLayout layout{plan::make_plan(ir::parse(source).graph, {})};
    seeds.push_back(compiler::encode({{}, {}, layout, {{"name", "object"}}}));
  }
  return seeds;
}

Target chosen_target() {
  const std::map<std::string_view, Target> targets = {
      {"flags", {parse_flags, flag_seeds}},
      {"graph", {[](std::string_view source) { to_text(graph::parse(source)); }, graph_seeds}},
      {"ir", {[](std::string_view source) { to_text(ir::parse(source).graph); }, ir_seeds}},
      {"dump", {[](std::string_view source) { report::parse_dump(source); }, dump_seeds}},
      {"entry", {[](std::string_view bytes) { compiler::decode(bytes); }, entry_seeds}}};
  const char* name = std::getenv("PARSER");
  return targets.at(name == nullptr ? "" : name);
}

}  // namespace
}  // namespace xlalite

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names.
extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** /*arguments*/) {
  const char* folder = std::getenv("SEEDS");
  for (int number = 0;
       const std::string& seed : folder == nullptr ? xlalite::Seeds() : xlalite::chosen_target().seeds())
    std::ofstream(xlalite::text("{}/seed_{}", folder, number++)) << seed;
  return 0;
}

// Anything but our own errors is a finding.
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const xlalite::Target kTarget = xlalite::chosen_target();
  try {
    kTarget.parse({data, size});
  } catch (const xlalite::Error&) {  // NOLINT(bugprone-empty-catch)
  }
  return 0;
}
// NOLINTEND(readability-identifier-naming)
