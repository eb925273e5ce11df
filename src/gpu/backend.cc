#include "gpu/backend.h"

#include <algorithm>

#include "base/checkpoint.h"
#include "base/error.h"
#include "base/phases.h"
#include "gpu/nvrtc.h"
#include "gpu/passes.h"
#include "ir/gpu_geometry.h"
#include "ir/print.h"
#include "plan/plan.h"

namespace xlalite::gpu {
namespace {

// To the passes, a warp is a vector. Launches that move less than 8 MB take about as long to start as to run.
constexpr ir::Machine kMachine{.vector_bytes = 4 * ir::kWarp, .costs = {.thread = 4e6}, .is_gpu = true};
constexpr const char* kBinary = "cubin";
constexpr size_t kMostParameterWords = 448;  // With the symbols, a kernel's parameters may have 4 KiB.

// Fusions that do not depend on each other become neighbours, and can then share a launch.
std::vector<schedule::Fusion> by_level(std::vector<schedule::Fusion> fusions) {
  HashMap<int> levels;
  for (const schedule::Fusion& fusion : fusions) {
    int level = 0;
    for (const ir::Tensor& operand : operands_of(fusion)) level = std::max(level, levels[operand.hash()]);
    for (const ir::Tensor& result : fusion.results) levels[result.hash()] = level + 1;
  }
  std::ranges::stable_sort(fusions, {},
                           [&](const schedule::Fusion& fusion) { return levels[fusion.results[0].hash()]; });
  return fusions;
}

ir::Plan plan_of(const ir::Graph& graph, std::span<const ir::Alias> alias_requests, const rewrite::Trace& trace) {
  if (!graph.checks.empty()) throw Unsupported("on a GPU, no error may depend on data");
  PhaseClock::begin("rewrite");
  const ir::Graph fused = rewrite::optimize(graph, kMachine, trace);
  PhaseClock::begin("schedule");
  ir::Plan result =
      plan::make_plan(by_level(schedule::stitch(fused, kMachine, estimate)), fused, kMachine, alias_requests, schedule);
  size_t words = 0;
  for (ir::Launch& launch : result.launches) {
    const size_t own = address_count(launch.kernel) + 2;
    launch.joins_previous &= words + own <= kMostParameterWords;
    words = own + (launch.joins_previous ? words : 0);
  }
  return result;
}

}  // namespace

const ir::Machine& Backend::machine() const { return kMachine; }

Hash Backend::hash() const { return Hash::of(target_.architecture, nvrtc_version(target_.architecture)); }

runtime::Executable Backend::generate(const ir::Program& program, const compiler::CodeOptions& options,
                                      const rewrite::Trace& trace) const {
  if (!program.statements.empty()) throw Unsupported("on a GPU, loops and branches stay with TensorFlow");
  runtime::ProgramLayout layout{plan_of(program.graph, options.alias_requests, trace)};
  for (const ir::Launch& launch : layout.plan.launches) {
    if (options.on_stage) options.on_stage("kernel", to_text(launch.kernel));
    layout.names.push_back(Hash::of(to_text(launch.kernel)));
  }
  if (layout.names.empty()) return with_code(std::move(layout), {});
  Supervision::look_now();
  PhaseClock::begin("generate code");
  const std::string source = emit(layout.plan, layout.names);
  if (options.on_stage) options.on_stage("cuda", source);
  return with_code(std::move(layout), gpu::compile(source, target_.architecture));
}

compiler::Objects Backend::save(const runtime::Executable& executable) const {
  return {{kBinary, executable.gpu_code->binary().bytes}};
}

runtime::Executable Backend::load(runtime::ProgramLayout layout, const compiler::Objects& objects) const {
  return with_code(std::move(layout), {objects.at(kBinary)});
}

runtime::Executable Backend::with_code(runtime::ProgramLayout layout, runtime::cuda::Binary binary) const {
  auto code = std::make_unique<runtime::GpuCode>(std::move(binary), layout.plan, layout.names, target_);
  return {.layout = std::move(layout), .gpu_code = std::move(code)};
}

}  // namespace xlalite::gpu
