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
    return text("for sm_{} to {} kernels that spill {} bytes", architecture, executable.kernel_count(),
                executable.gpu_code->binary().spilled_bytes);
  };
  return {true, "it compiles " + join(options.architectures, ", and ", describe)};
}

std::unique_ptr<compiler::Backend> backend_for(const Options& options) {
  if (options.is_on_gpu) return std::make_unique<gpu::Backend>(first_gpu().target);
#ifdef XLALITE_CPU
  return std::make_unique<cpu::Backend>(cpu::with_cores(cpu::host_target(), options.threads));
#else
  throw Unsupported("this build has no back end for CPUs");
#endif
}

Outcome estimate_only(const ClusterDump& dump, const Options& options) {
  const std::vector<ir::Argument> arguments = arguments_of(dump);
  const std::vector<ir::Example> examples = ir::examples_of(arguments);
  ops::Assumptions assumptions(examples,
                               options.has_open_sizes ? ops::Generality::kOpenSizes : ops::Generality::kFixedSizes);
  const runtime::Program program =
      compiler::compile({.function = dump.function, .has_control_flow = true}, assumptions, {*backend_for(options)});
  const auto [serial_share, speed_up] =
      runtime::estimate_of(program.executable.layout, program.guards.bind(arguments).value(), options.threads);
  return {true, text("by its plan's estimate, {:.1f}% of its work is serial, and {} threads are {:.1f}x as fast as one",
                     100 * serial_share, options.threads, speed_up)};
}

// A GPU gets several runs at a time, so that it never waits for the host.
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

// `bytes` are those that any program must read or write.
std::string yardsticks(const ClusterDump& dump, const Options& options, DumpedCall& call, size_t bytes) {
  const runtime::Gpu& device = first_gpu();
  const runtime::Memory from = device.allocate(bytes / 2);
  const runtime::Memory to = device.allocate(bytes / 2);
  const double copy = median_seconds(options, [&] { device.stream.copy(to.get(), from.get(), bytes / 2); });
  OpByOp unfused(dump.function, device.target);
  const auto run = [&] {
    std::deque<runtime::Variable> variables;
    unfused.run(call, call.arguments(variables));
    call.take_back(variables);
  };
  run();
  return text("a copy that moves as many bytes, {}, takes {:.1f}, and a program for each op {:.1f}", bytes, 1e6 * copy,
              1e6 * median_seconds(options, run));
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
  DumpedCall call(dump, options.is_on_gpu);
  std::deque<runtime::Variable> variables;
  std::vector<Value> results(border_of(dump.function, "_Retval").size());
  if (cluster->run(call, environment, variables, results).ending != jit::Cluster::Ending::kDone) {
    if (dump.is_interpreted && interpreted(dump, options.is_on_gpu).error)
      return {true, "a check on its data fails, and in that it agrees with the interpreter"};
    if (dump.is_interpreted) return {false, "it is handed back"};
    return {true, dump.error ? "it is handed back, and TensorFlow raises its error"
                             : "it is handed back, so TensorFlow gives the results"};
  }
  Outcome outcome{true, "it runs"};
  if (options.checks) {
    const auto reference = dump.is_interpreted ? std::optional(interpreted(dump, options.is_on_gpu)) : std::nullopt;
    const ClusterDump& expected = reference ? *reference : dump;
    if (expected.error) return {false, "it runs, but TensorFlow raises an error: " + *expected.error};
    if (const std::string found = first_difference(expected, results, variables); !found.empty())
      return {false, "it differs in " + found};
    outcome.verdict = dump.is_interpreted ? "it agrees with the interpreter" : "it agrees with TensorFlow";
  }

  size_t bytes = 0;
  for (const ClusterDump::Input& input : dump.inputs) bytes += input.value.is_tensor() ? input.value.bytes() : 0;
  for (const Value& result : results) bytes += result.is_tensor() ? result.bytes() : 0;
  for (const runtime::Variable& variable : variables) bytes += variable.is_written ? variable.value.bytes() : 0;
  call.take_back(variables);
  outcome.seconds = median_seconds(options, [&] {
    if (options.is_on_gpu) std::ranges::fill(results, Value());
    cluster->run(call, environment, variables, results);
    call.take_back(variables);
  });
  outcome.kept_bytes = context.weights.bytes;
  if (options.has_yardsticks) outcome.yardsticks = yardsticks(dump, options, call, bytes);
  return outcome;
}

}  // namespace xlalite::replay
