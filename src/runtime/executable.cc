#include "runtime/executable.h"

#include <mutex>

#include "base/checkpoint.h"
#include "base/denormals.h"
#include "base/error.h"
#include "gpu/emit.h"
#include "gpu/schedule.h"
#include "ir/print.h"
#include "plan/describe.h"
#include "runtime/top_k.h"
#include "schedule/cost.h"
#include "schedule/product.h"

namespace xlalite::runtime {
namespace {

constexpr const char* kGpuBinary = "cubin";

using CodePtr = std::shared_ptr<const cpu::Code>;

// Kernels are named by their content, so equal ones compile once while any program still holds them.
CodePtr shared_code(const Hash& name, const std::function<std::string()>& object, const cpu::Target& target,
                    const cpu::Objects& at_hand = {}) {
  static auto& mutex = *new std::mutex;
  static auto& known = *new HashMap<std::weak_ptr<const cpu::Code>>;
  static size_t size_after_sweep = 0;
  const std::scoped_lock lock(mutex);
  if (CodePtr code = known[name].lock()) return code;
  if (known.size() > 2 * size_after_sweep) {
    std::erase_if(known, [](const auto& entry) { return entry.second.expired(); });
    size_after_sweep = known.size();
  }
  const CodePtr code = std::make_shared<const cpu::Code>(object(), target, at_hand);
  known[name] = code;
  return code;
}

// Null if the kernel is no routine.
CodePtr routine_of(const ir::Kernel& kernel) {
  if (!kernel.routine) return nullptr;
  return std::make_shared<const cpu::Code>(routine_for(kernel.routine->first, kernel.routine->second));
}

// One 512-bit instruction slows an Intel core for the next millisecond, and with it the program that has called us.
// That cost a call of four ops on eight numbers 100 microseconds.
cpu::Target target_for(const ir::Graph& graph, const CompileOptions& options) {
  constexpr double kLeastElementsForWidest = 1 << 16;
  double elements = 0;
  for (const ir::Tensor& tensor : tensors_in_order(graph)) {
    if (!tensor->is_computed()) continue;
    if (!std::ranges::all_of(passes::loops_of(tensor), &ir::Index::is_constant) || passes::product_of(tensor))
      return options.target;
    elements += passes::iterations_of(tensor);
  }
  cpu::Target target = options.target;
  if (elements < kLeastElementsForWidest && !options.is_in_loop && target.slows_for_widest_vectors)
    target.machine.vector_bytes = 32;
  return target;
}

}  // namespace

Executable::Executable(const ir::Graph& graph, const CompileOptions& options) {
  const FlushDenormals flush;  // Constants fold as they would at run time.
  const passes::Trace trace = [&](std::string_view pass, const ir::Graph& after) {
    Supervision::look_now();
    if (options.dump) options.dump(pass, to_text(after));
  };
  trace("lower", graph);
  options.gpu ? compile_for_gpu(graph, options, trace) : compile_for_cpu(graph, options, trace);
  for (passes::Launch& launch : image_.plan.launches) {
    launch.kernel.grid.clear();
    launch.kernel.body.clear();
  }
  if (!options.gpu) keeper_ = std::make_unique<Keeper>(image_.plan, image_.names);
}

void Executable::compile_for_gpu(const ir::Graph& graph, const CompileOptions& options, const passes::Trace& trace) {
  image_.plan = gpu::plan(graph, options.overwrites, trace);
  for (const passes::Launch& launch : image_.plan.launches) {
    if (options.dump) options.dump("kernel", to_text(launch.kernel));
    image_.descriptions.push_back(describe(launch, image_.plan));
    image_.names.push_back(Hash::of(to_text(launch.kernel)));
  }
  const gpu::Target& target = options.gpu.value();
  gpu::Binary binary;
  if (!image_.names.empty()) {
    Supervision::look_now();
    const std::string source = gpu::emit(image_.plan, image_.names);
    if (options.dump) options.dump("cuda", source);
    binary = gpu::compile(source, target.architecture);
  }
  device_code_ = std::make_unique<DeviceCode>(std::move(binary), image_.plan, image_.names, target);
}

void Executable::compile_for_cpu(const ir::Graph& graph, const CompileOptions& options, const passes::Trace& trace) {
  const cpu::Target target = target_for(graph, options);
  const passes::Machine machine = passes::machine_for(graph, target.machine, options.is_in_loop);
  image_.least_cycles_per_thread = machine.least_cycles_per_thread;
  image_.plan = passes::plan(passes::optimize(graph, machine, trace), machine, options.overwrites);
  for (const passes::Launch& launch : image_.plan.launches) {
    Supervision::look_now();
    const ir::Kernel& kernel = launch.kernel;
    if (options.dump) {
      options.dump("kernel", to_text(kernel));
      options.dump("assembly", cpu::generate(kernel, target, cpu::Format::kAssembly));
    }
    image_.descriptions.push_back(describe(launch, image_.plan));
    const Hash& name =
        image_.names.emplace_back(Hash::of(to_text(kernel), target.cpu, target.features, target.machine.vector_bytes));
    const auto object = [&] { return cpu::generate(kernel, target); };
    codes_.push_back(kernel.routine ? routine_of(kernel) : shared_code(name, object, target));
  }
  add_loop(machine, options);
}

void Executable::add_loop(const passes::Machine& machine, const CompileOptions& options) {
  std::optional<passes::LoopPlan> loop = options.carry ? plan_loop(image_.plan, *options.carry, machine) : std::nullopt;
  if (!loop) return;
  Supervision::look_now();
  if (options.dump) options.dump("assembly", cpu::generate(loop->repetition, options.target, cpu::Format::kAssembly));
  const std::string object = cpu::generate(loop->repetition, options.target);
  codes_.push_back(std::make_shared<const cpu::Code>(object, options.target));
  image_.names.push_back(Hash::of(object));
  image_.descriptions.emplace_back("all iterations of a loop over the other kernels");
  image_.loop = std::move(loop->layout);
}

Executable::Executable(Image image, const cpu::Objects& objects, const CompileOptions& options)
    : image_(std::move(image)) {
  if (options.gpu) {
    device_code_ =
        std::make_unique<DeviceCode>(gpu::Binary{objects.at(kGpuBinary)}, image_.plan, image_.names, *options.gpu);
    return;
  }
  keeper_ = std::make_unique<Keeper>(image_.plan, image_.names);
  const std::vector<passes::Launch>& launches = image_.plan.launches;
  for (const Hash& name : image_.names) {
    const CodePtr routine = codes_.size() < launches.size() ? routine_of(launches[codes_.size()].kernel) : nullptr;
    codes_.push_back(routine ? routine
                             : shared_code(name, [&] { return objects.at(to_text(name)); }, options.target, objects));
  }
}

cpu::Objects Executable::objects() const {
  if (device_code_) return {{kGpuBinary, device_code_->binary().bytes}};
  cpu::Objects objects;
  for (size_t kernel = 0; kernel < codes_.size(); ++kernel) {
    objects.try_emplace(to_text(image_.names[kernel]), codes_[kernel]->object());
    for (const auto& [name, callee] : codes_[kernel]->callees()) objects.try_emplace(name, callee->object());
  }
  return objects;
}

}  // namespace xlalite::runtime
