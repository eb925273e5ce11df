#include "cpu/backend.h"

#include <algorithm>

#include "base/checkpoint.h"
#include "base/phases.h"
#include "base/threads.h"
#include "cpu/generate.h"
#include "ir/print.h"
#include "plan/control.h"
#include "rewrite/loop_passes.h"
#include "runtime/routines.h"
#include "schedule/cost.h"
#include "schedule/product.h"

namespace xlalite::cpu {
namespace {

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
  if (elements < kLeastElementsForWidest && !is_in_loop && target.is_intel_server) target.machine.vector_bytes = 32;
  return target;
}

void for_each_product(const ir::Block& block, const std::function<void(const ir::Multiply&)>& visit) {
  for (const ir::KernelStatement& statement : block) {
    if (const auto* product = std::get_if<ir::Multiply>(&statement.what)) visit(*product);
    if (const auto* loop = std::get_if<ir::Loop>(&statement.what)) for_each_product(loop->body, visit);
  }
}

void show_stages(const ir::Plan& plan, const Target& target, const compiler::StageObserver& on_stage) {
  for (const ir::Launch& launch : plan.launches) {
    Supervision::look_now();
    if (launch.host) continue;
    on_stage("kernel", to_text(launch.kernel));
    on_stage("assembly", cpu::generate(launch.kernel, target, Format::kAssembly));
  }
  if (!plan.control.empty()) on_stage("assembly", cpu::generate(plan, target, Format::kAssembly));
}

// One object file to make.
struct Unit {
  size_t size;  // Of its text, or a guess. The largest go first, so that all threads end together.
  std::function<std::string()> generate;
  std::string* object;
};

}  // namespace

Hash Backend::hash() const {
  return Hash::of(target_.triple, target_.cpu, target_.features, machine().vector_bytes, machine().l1_bytes,
                  machine().l2_bytes, machine().cores, machine().dot_elements, machine().rounds_products);
}

runtime::Executable Backend::generate(const ir::Program& program, const compiler::CodeOptions& options,
                                      const rewrite::Trace& trace) const {
  bool is_in_loop = options.is_in_loop;
  for_each_statement(program.statements, [&](const ir::Statement& statement) {
    is_in_loop |= std::holds_alternative<ir::While>(statement.what);
  });
  const Target target = target_for(program.graph, target_, is_in_loop || !program.statements.empty());
  ir::Machine machine = schedule::machine_for(program.graph, target.machine, is_in_loop);
  machine.rounds_products |= options.rounds_products;
  machine.may_limit_sizes = options.may_limit_sizes && symbols_set_in(program.statements).empty();
  const auto plan_graph = [&](const ir::Graph& graph, std::span<const ir::Alias> alias_requests) {
    PhaseClock::begin("rewrite");
    const ir::Graph optimized = rewrite::optimize(graph, machine, trace);
    PhaseClock::begin("schedule");
    return plan::make_plan(optimized, machine, alias_requests);
  };
  const ir::Program optimized_loops = rewrite::optimize_loops(program, machine);
  if (options.on_stage && to_text(optimized_loops) != to_text(program))
    options.on_stage("optimize-loops", to_text(optimized_loops));
  runtime::ProgramLayout layout{
      .plan = plan::plan_program(optimized_loops, machine, options.alias_requests, plan_graph), .costs = machine.costs};
  if (options.on_stage) show_stages(layout.plan, target, options.on_stage);
  PhaseClock::begin("generate code");
  Codes held;
  const compiler::Objects objects = objects_for(layout, target, held);
  PhaseClock::begin("link");
  runtime::Executable executable;
  run_at_usual_priority([&] { executable = link(std::move(layout), target, objects); });
  return executable;
}

compiler::Objects Backend::objects_for(runtime::ProgramLayout& layout, const Target& target, Codes& held) const {
  constexpr size_t kSizeOfMicroKernels = 10'000;
  const std::vector<ir::Launch>& launches = layout.plan.launches;
  std::vector<size_t> sizes(launches.size());
  layout.names.resize(launches.size());
  in_parallel(launches.size(), plan::kLaunchesForAThread, [&](size_t at) {
    const std::string content = to_text(launches[at].kernel);
    sizes[at] = content.size();
    layout.names[at] = Hash::of(content, target.cpu, target.features, target.machine.vector_bytes);
  });

  compiler::Objects objects;
  std::vector<Unit> units;
  const auto add = [&](const std::string& name, size_t size, const auto& source) {
    if (const auto [entry, is_new] = objects.try_emplace(name); is_new)
      units.push_back({size, [source, &target] { return cpu::generate(source, target); }, &entry->second});
  };
  // Calls that load a program use the same tables, and may wait for LLVM to start.
  run_at_usual_priority([&] {
    initialize_llvm();
    for (size_t at = 0; at < launches.size(); ++at) {
      for_each_product(launches[at].kernel.body, [&](const ir::Multiply& product) {
        const runtime::TileShape shape = runtime::tile_shape_of(product, target.machine);
        if (!linker_.has_micro_kernels(symbol_for(shape), target)) add(symbol_for(shape), kSizeOfMicroKernels, shape);
      });
      if (runtime::has_no_object(launches[at]) || held.emplace_back(kernels_.find(layout.names[at]))) continue;
      add(to_text(layout.names[at]), sizes[at], std::cref(launches[at].kernel));
    }
  });
  if (!layout.plan.control.empty()) add(kEntry, SIZE_MAX, std::cref(layout.plan));

  std::ranges::stable_sort(units, std::greater(), &Unit::size);
  in_parallel(units.size(), 1, [&](size_t at) {
    *units[at].object = units[at].generate();
    Supervision::look_now();
  });
  if (auto control = objects.extract(kEntry))
    objects[to_text(layout.names.emplace_back(Hash::of(control.mapped())))] = control.mapped();
  return objects;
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
  return link(std::move(layout), target_, objects);
}

runtime::Executable Backend::link(runtime::ProgramLayout layout, const Target& target,
                                  const compiler::Objects& objects) const {
  Codes codes;
  for (const Hash& name : layout.names) {
    const ir::Launch* launch =
        codes.size() < layout.plan.launches.size() ? &layout.plan.launches[codes.size()] : nullptr;
    const auto link_one = [&] { return linker_.link(objects.at(to_text(name)), target, objects); };
    codes.push_back(launch != nullptr && runtime::has_no_object(*launch) ? runtime::code_without_object(*launch)
                                                                         : kernels_.find_or_make(name, link_one));
  }
  auto weight_cache = std::make_unique<runtime::WeightCache>(layout.plan, layout.names);
  return {std::move(layout), std::move(codes), std::move(weight_cache)};
}

}  // namespace xlalite::cpu
