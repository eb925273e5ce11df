#include "cpu/backend.h"

#include "base/checkpoint.h"
#include "cpu/generate.h"
#include "ir/print.h"
#include "plan/control.h"
#include "rewrite/batch_iterations.h"
#include "runtime/routines.h"
#include "schedule/cost.h"
#include "schedule/product.h"

namespace xlalite::cpu {
namespace {

bool has_no_object(const ir::Launch& launch) { return launch.kernel.routine || launch.is_inlined || launch.host; }

std::shared_ptr<const runtime::Code> code_without_object(const ir::Launch& launch) {
  if (!launch.kernel.routine) return std::make_shared<const runtime::Code>();
  const auto [routine, type] = launch.kernel.routine.value();
  return std::make_shared<const runtime::Code>(runtime::routine_for(routine, type));
}

// One 512-bit instruction slows an Intel core for the next millisecond, and with it the thread that has called us.
// That cost a call of four ops on eight numbers 100 microseconds.
Target target_for(const ir::Graph& graph, Target target, bool is_in_loop) {
  constexpr double kLeastElementsForWidest = 1 << 16;
  double elements = 0;
  for (const ir::Tensor& tensor : tensors_in_order(graph)) {
    if (!tensor->is_computed()) continue;
    if (!std::ranges::all_of(schedule::loops_of(tensor), &ir::Index::is_constant) || schedule::product_of(tensor))
      return target;
    elements += schedule::iterations_of(tensor);
  }
  if (elements < kLeastElementsForWidest && !is_in_loop && target.slows_for_widest_vectors)
    target.machine.vector_bytes = 32;
  return target;
}

}  // namespace

Hash Backend::hash() const {
  return Hash::of(target_.triple, target_.cpu, target_.features, machine().vector_bytes, machine().l1_bytes,
                  machine().l2_bytes, machine().cores);
}

runtime::Executable Backend::generate(const ir::Program& program, const compiler::CodeOptions& options,
                                      const rewrite::Trace& trace) const {
  bool is_in_loop = options.is_in_loop;
  for_each_step(program.steps,
                [&](const ir::Step& step) { is_in_loop |= std::holds_alternative<ir::While>(step.what); });
  const Target target = target_for(program.graph, target_, is_in_loop || !program.steps.empty());
  const ir::Machine machine = schedule::machine_for(program.graph, target.machine, is_in_loop);
  const auto plan_graph = [&](const ir::Graph& graph, std::span<const ir::Alias> alias_requests) {
    return plan::make_plan(rewrite::optimize(graph, machine, trace), machine, alias_requests);
  };
  const ir::Program batched = rewrite::batch_iterations(program, machine);
  if (options.on_stage && to_text(batched) != to_text(program)) options.on_stage("batch-iterations", to_text(batched));
  runtime::Executable executable{
      {.plan = plan::plan_program(batched, machine, options.alias_requests, plan_graph), .costs = machine.costs}};
  runtime::ProgramLayout& layout = executable.layout;
  for (const ir::Launch& launch : layout.plan.launches) {
    Supervision::look_now();
    const ir::Kernel& kernel = launch.kernel;
    if (options.on_stage && !launch.host) {
      options.on_stage("kernel", to_text(kernel));
      options.on_stage("assembly", cpu::generate(kernel, target, Format::kAssembly));
    }
    const Hash& name =
        layout.names.emplace_back(Hash::of(to_text(kernel), target.cpu, target.features, target.machine.vector_bytes));
    const auto link = [&] { return linker_.link(cpu::generate(kernel, target), target); };
    executable.codes.push_back(has_no_object(launch) ? code_without_object(launch) : kernels_.find_or_make(name, link));
  }
  if (!layout.plan.control.empty()) {
    Supervision::look_now();
    if (options.on_stage) options.on_stage("assembly", cpu::generate(layout.plan, target, Format::kAssembly));
    executable.codes.push_back(linker_.link(cpu::generate(layout.plan, target), target));
    layout.names.push_back(Hash::of(executable.codes.back()->object));
  }
  executable.weight_cache = std::make_unique<runtime::WeightCache>(layout.plan, layout.names);
  return executable;
}

compiler::Objects Backend::save(const runtime::Executable& executable) const {
  compiler::Objects objects;
  for (size_t kernel = 0; const auto& code : executable.codes) {
    const Hash& name = executable.layout.names[kernel++];
    if (!code->object.empty()) objects.try_emplace(to_text(name), code->object);
    for (const auto& [symbol, callee] : code->callees) objects.try_emplace(symbol, callee->object);
  }
  return objects;
}

runtime::Executable Backend::load(runtime::ProgramLayout layout, const compiler::Objects& objects) const {
  std::vector<std::shared_ptr<const runtime::Code>> codes;
  for (const Hash& name : layout.names) {
    const ir::Launch* launch =
        codes.size() < layout.plan.launches.size() ? &layout.plan.launches[codes.size()] : nullptr;
    const auto link = [&] { return linker_.link(objects.at(to_text(name)), target_, objects); };
    codes.push_back(launch != nullptr && has_no_object(*launch) ? code_without_object(*launch)
                                                                : kernels_.find_or_make(name, link));
  }
  auto weight_cache = std::make_unique<runtime::WeightCache>(layout.plan, layout.names);
  return {std::move(layout), std::move(codes), std::move(weight_cache)};
}

}  // namespace xlalite::cpu
