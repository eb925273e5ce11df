#include "replay/replay.h"

#include <chrono>

#include "bridge/candidates.h"
#include "bridge/gpu_policy.h"
#include "gpu/backend.h"
#include "jit/cluster.h"
#include "ops/core/table.h"
#include "replay/first_gpu.h"
#include "replay/op_by_op.h"
#include "replay/reference.h"
#include "report/debug_files.h"

#ifdef XLALITE_CPU
#include "cpu/backend.h"
#endif
#include "runtime/workers.h"

namespace xlalite::replay {
namespace {

using report::ClusterDump;
using runtime::Value;

// On a CPU the dump refers to each value too, so no run overwrites one. On a GPU, variables are updated in place.
class DumpedCall : public runtime::CallInputs {
 public:
  DumpedCall(const ClusterDump& dump, bool is_on_gpu)
      : inputs_(dump.inputs), device_(is_on_gpu ? &first_gpu() : nullptr) {
    int input = 0;
    for (auto& [value, variable] : inputs_) {
      if (is_on_gpu && (value.type != DType::kI32 || variable >= 0)) value = uploaded(value);
      if (!is_on_gpu) value.input = input++;
    }
  }

  std::vector<Value> arguments(std::deque<runtime::Variable>& variables) const override {
    std::vector<Value> values;
    for (auto& [value, variable] : inputs_) {
      if (variable == std::ssize(values)) {
        values.push_back(
            {.variable = &variables.emplace_back(device_ == nullptr ? value : std::move(value), variable)});
      } else {
        values.push_back(variable < 0 ? value : values[variable]);
      }
    }
    return values;
  }
  const runtime::Gpu* device() const override { return device_; }
  runtime::Hold hold(int input) const override { return inputs_[input].value.storage; }

  // Makes ready for the next run.
  void take_back(std::deque<runtime::Variable>& variables) {
    for (runtime::Variable& variable : variables) {
      if (device_ != nullptr) inputs_[variable.input].value = std::move(variable.value);
    }
    variables.clear();
  }

 private:
  mutable std::vector<ClusterDump::Input> inputs_;
  const runtime::Gpu* device_;
};

void require_fitting(const ClusterDump& dump) {
  for (const graph::Node& node : dump.function.nodes) {
    if (bridge::is_counted(node) && ops::rule_for(node.op) == nullptr)
      throw InvalidInput("{} ({}) is not supported", node.name, node.op);
  }
  const std::vector<int> parameters = border_of(dump.function, "_Arg");
  const auto fits = [&](int id, const ClusterDump::Input& input) {
    const graph::ValueType& wanted = dump.function[id].outputs.at(0);
    if (wanted.kind == graph::ValueType::Kind::kHandle || input.variable >= 0)
      return wanted.kind == graph::ValueType::Kind::kHandle && input.variable >= 0;
    return input.value.is_set() && input.value.type == wanted.type;
  };
  if (!std::ranges::equal(parameters, dump.inputs, fits)) throw InvalidInput("its inputs do not fit its function");
  if (!dump.error && !dump.is_interpreted && border_of(dump.function, "_Retval").size() != dump.results.size())
    throw InvalidInput("its results do not fit its function");
}

// Empty if it would be compiled there.
std::string refusal_on_gpu(const graph::Graph& function) {
  const bridge::SizeFlow sizes(function);
  for (int id = 0; id < function.size(); ++id) {
    const std::string reason = bridge::is_counted(function[id]) ? bridge::gpu_refusal_of(function, sizes, id) : "";
    if (!reason.empty()) return text("{} ({}) stays with TensorFlow: {}", function[id].name, function[id].op, reason);
  }
  return "";
}

Outcome compile_only(const ClusterDump& dump, const Options& options) {
  const auto generality = options.has_open_sizes ? ops::Generality::kOpenSizes : ops::Generality::kFixedSizes;
  const std::vector<ir::Example> examples = ir::examples_of(arguments_of(dump));
  const auto write = dump.flags.clustering_debug ? report::stage_writer(dump.name) : nullptr;
  const auto describe = [&](int architecture) {
    const gpu::Backend backend({architecture});
    ops::Assumptions assumptions(examples, generality);
    const runtime::Executable executable =
        compiler::compile({dump.function}, assumptions, {.backend = backend, .on_stage = write}).executable;
    if (executable.gpu_code->binary().is_ptx)
      return text("for sm_{} to {} kernels in PTX", architecture, executable.kernel_count());
    return text("for sm_{} to {} kernels that spill {} bytes", architecture, executable.kernel_count(),
                executable.gpu_code->binary().spilled_bytes);
  };
  return {true, "it compiles " + join(options.architectures, ", and ", describe)};
}

std::unique_ptr<compiler::Backend> backend_for(const Options& options) {
  if (options.is_on_gpu) return std::make_unique<gpu::Backend>(first_gpu().target);
#ifdef XLALITE_CPU
  return std::make_unique<cpu::Backend>(cpu::with_cores(cpu::native_target(), options.threads));
#else
  throw Unsupported("this build has no back end for CPUs");
#endif
}

Outcome estimate_only(const ClusterDump& dump, const Options& options) {
  const std::vector<ir::Argument> arguments = arguments_of(dump);
  const std::vector<ir::Example> examples = ir::examples_of(arguments);
  ops::Assumptions assumptions(examples,
                               options.has_open_sizes ? ops::Generality::kOpenSizes : ops::Generality::kFixedSizes);
  const runtime::CompiledProgram program =
      compiler::compile({.function = dump.function, .has_control_flow = true}, assumptions, {*backend_for(options)});
  const auto [serial_share, speed_up] =
      runtime::estimate_of(program.executable.layout, program.guards.bind(arguments).value(), options.threads);
  return {true, text("by its plan's estimate, {:.1f}% of its work is serial, and {} threads are {:.1f}x as fast as one",
                     100 * serial_share, options.threads, speed_up)};
}

// A GPU gets several runs at a time, so that it never waits for the CPU.
double median_seconds(const Options& options, const std::function<void()>& run) {
  const int at_a_time = options.is_on_gpu ? 5 : 1;
  std::vector<double> seconds;
  for (int done = 0; done < options.runs; done += at_a_time) {
    if (options.is_on_gpu) first_gpu().stream.wait();
    const auto start = std::chrono::steady_clock::now();
    for (int left = at_a_time; left > 0; --left) run();
    if (options.is_on_gpu) first_gpu().stream.wait();
    seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / at_a_time);
  }
  std::ranges::sort(seconds);
  return seconds.empty() ? 0 : seconds[seconds.size() / 2];
}

// A dumped call, and what its latest run has given.
struct Runs {
  Runs(const ClusterDump& dump, bool is_on_gpu)
      : call(dump, is_on_gpu), results(border_of(dump.function, "_Retval").size()) {}

  // False if it is handed back.
  bool run(jit::Cluster& cluster, const jit::Environment& environment) {
    forget();
    return cluster.run(call, environment, variables, results).ending == jit::Cluster::Ending::kDone;
  }

  void run(OpByOp& unfused) {
    forget();
    results = unfused.run(call, call.arguments(variables));
  }

  void forget() {
    call.take_back(variables);
    if (call.device() != nullptr) std::ranges::fill(results, Value());
  }

  DumpedCall call;
  std::deque<runtime::Variable> variables;
  std::vector<Value> results;
};

// Those that any program must read or write.
size_t moved_bytes(const ClusterDump& dump, const Runs& runs) {
  size_t bytes = 0;
  for (const ClusterDump::Input& input : dump.inputs) bytes += input.value.is_tensor() ? input.value.bytes() : 0;
  for (const Value& result : runs.results) bytes += result.is_tensor() ? result.bytes() : 0;
  for (const runtime::Variable& variable : runs.variables) bytes += variable.is_written ? variable.value.bytes() : 0;
  return bytes;
}

double seconds_of_a_copy(const Options& options, size_t moved) {
  const runtime::Gpu& device = first_gpu();
  const runtime::Memory from = device.allocate(moved / 2);
  const runtime::Memory to = device.allocate(moved / 2);
  return median_seconds(options, [&] { device.stream.copy(to.get(), from.get(), moved / 2); });
}

// Only a cluster with a record keeps its reasons. A record also times each kernel, so the call is made again for it.
std::string why_handed_back(const ClusterDump& dump, const Options& options, const flags::Flags& flags,
                            const jit::Environment& environment, jit::Context& context) {
  const auto record = std::make_shared<report::ClusterRecord>();
  const auto cluster = std::make_shared<jit::Cluster>(context, dump.name, dump.function, flags, record);
  if (options.has_open_sizes) cluster->expect_many_shapes();
  Runs(dump, options.is_on_gpu).run(*cluster, environment);
  const auto reasons = record->content().fallbacks;
  return reasons.empty() ? "a second call runs" : reasons.begin()->first;
}

// What a run must give, and whose results those are.
struct Reference {
  ClusterDump dump;
  std::string_view source;
};

// Scaled inputs are too large for the interpreter.
std::optional<Reference> reference_for(const ClusterDump& dump, const Options& options,
                                       const std::optional<Runs>& single_ops) {
  if (!options.checks) return std::nullopt;
  if (options.is_scaled) {
    if (!single_ops) return std::nullopt;
    return Reference{with_outcome(dump, single_ops->results, single_ops->variables), "a program for each op"};
  }
  if (dump.is_interpreted) return Reference{interpreted(dump, options.is_on_gpu), "the interpreter"};
  return Reference{dump, "TensorFlow"};
}

}  // namespace

Outcome replay(const ClusterDump& dump, const Options& options, jit::Context& context) {
  require_fitting(dump);
  if (options.is_on_gpu || !options.architectures.empty()) {
    if (std::string refusal = refusal_on_gpu(dump.function); !refusal.empty()) return {true, refusal};
    if (!options.architectures.empty()) return compile_only(dump, options);
  }
  if (options.only_estimates) return estimate_only(dump, options);
  flags::Flags flags = dump.flags;
  flags.enable_lazy_compilation = false;
  const auto cluster = std::make_shared<jit::Cluster>(context, dump.name, dump.function, flags);
  if (options.has_open_sizes) cluster->expect_many_shapes();
  runtime::Workers workers(options.threads);
  const std::unique_ptr<compiler::Backend> backend = backend_for(options);
  const jit::Environment environment{*backend, workers.pool()};
  Runs ours(dump, options.is_on_gpu);
  if (!ours.run(*cluster, environment)) {
    if (dump.is_interpreted && options.checks && !options.is_scaled && interpreted(dump, options.is_on_gpu).error)
      return {true, "a check on its data fails, and in that it agrees with the interpreter"};
    if (options.is_on_gpu && !dump.error)
      return {false, "it is handed back: " + why_handed_back(dump, options, flags, environment, context)};
    if (dump.is_interpreted) return {false, "it is handed back"};
    return {true, dump.error ? "it is handed back, and TensorFlow raises its error"
                             : "it is handed back, so TensorFlow gives the results"};
  }

  std::optional<OpByOp> unfused;
  std::optional<Runs> single_ops;
  if (options.is_on_gpu && (options.has_yardsticks || options.is_scaled))
    single_ops.emplace(dump, true).run(unfused.emplace(dump.function, first_gpu().target, context));
  const std::optional<Reference> reference = reference_for(dump, options, single_ops);
  const auto difference_in = [&](const Runs& runs) {
    return reference ? first_difference(reference->dump, runs.results, runs.variables) : "";
  };
  if (reference && reference->dump.error)
    return {false, "it runs, but TensorFlow raises an error: " + *reference->dump.error};
  if (const std::string found = difference_in(ours); !found.empty()) return {false, "it differs in " + found};
  if (const std::string found = single_ops && !options.is_scaled ? difference_in(*single_ops) : ""; !found.empty())
    return {false, "the program for each op differs in " + found};
  if (options.is_on_gpu) first_gpu().stream.wait();  // A fault of a kernel is this dump's, even if nothing was read.
  if (!options.save_folder.empty()) save_tensors(with_outcome(dump, ours.results, ours.variables), options.save_folder);

  Outcome outcome{true, reference ? text("it agrees with {}", reference->source) : "it runs"};
  outcome.seconds = median_seconds(options, [&] {
    if (!ours.run(*cluster, environment)) throw Unsupported("a timed run is handed back");
  });
  // On a GPU, each run starts from the variables that the last one has left.
  if (options.runs > 0 && (!options.is_on_gpu || cluster->written().empty())) {
    if (const std::string found = difference_in(ours); !found.empty())
      return {false, "its last timed run differs in " + found};
  }
  outcome.kept_bytes = context.weights.bytes;
  if (options.has_yardsticks && single_ops && unfused) {
    const size_t bytes = moved_bytes(dump, ours);
    const double seconds = median_seconds(options, [&] { single_ops->run(*unfused); });
    outcome.yardsticks =
        text("it moves {} bytes, a copy {} in {:.1f}, and a program for each op {} in {:.1f}", bytes, bytes / 2 * 2,
             1e6 * seconds_of_a_copy(options, bytes), moved_bytes(dump, *single_ops), 1e6 * seconds);
  }
  return outcome;
}

}  // namespace xlalite::replay
