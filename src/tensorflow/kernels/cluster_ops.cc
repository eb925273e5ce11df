// The two ops that stand for a cluster.
#include <chrono>

#include "bridge/collectives.h"
#include "bridge/encapsulate.h"
#include "jit/cluster.h"
#include "ops/core/table.h"
#include "report/numerics.h"
#include "tensorflow/convert.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/device.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/threadpool.h"
#include "tensorflow/core/util/determinism.h"
#include "tensorflow/core/util/work_sharder.h"
#include "tensorflow/kernels/arguments.h"
#include "tensorflow/kernels/collective.h"
#include "tensorflow/kernels/dumper.h"
#include "tensorflow/kernels/fallback.h"
#include "tensorflow/kernels/import_cluster.h"
#include "tensorflow/kernels/resumable_call.h"
#include "tensorflow/process.h"
#include "tsl/profiler/lib/traceme.h"

namespace xlalite::plugin {
namespace {

using jit::Cluster;
using jit::SpeedCheck;
using Clock = std::chrono::steady_clock;

absl::Status internal(const std::exception& error) { return absl::InternalError(text("xlalite: {}", error.what())); }

// Those that come from an argument, a variable, a loop or a list through ops that move no data.
std::vector<bool> results_that_are_views(const graph::Graph& function) {
  std::vector<bool> is_view;
  for (const graph::Node& node : function.nodes) {
    const ops::OpRule* rule = ops::rule_of(node);
    const bool passes_on = rule == nullptr || rule->work == ops::Work::kView;
    is_view.push_back(node.op == "_Arg" || ops::is_control_flow(node) ||
                      (passes_on && !node.inputs.empty() && is_view[node.inputs[0].node]));
  }
  std::vector<bool> results;
  for (const int id : border_of(function, "_Retval")) results.push_back(is_view[id]);
  return results;
}

runtime::ThreadPool intra_op_pool(tf::OpKernelContext* context) {
  const tf::DeviceBase::CpuWorkerThreads* threads = context->device()->tensorflow_cpu_worker_threads();
  // A tf.data pipeline may set a limit.
  return {std::clamp(tf::GetPerThreadMaxParallelism(), 1, std::max(threads->num_threads, 1)),
          [threads](std::function<void()> work) { threads->workers->Schedule(std::move(work)); }};
}

jit::Environment environment_of(tf::OpKernelContext* context) {
  return {backend_of(context), intra_op_pool(context), tf::OpDeterminismRequired()};
}

int64_t nanoseconds_since(Clock::time_point start) { return std::chrono::nanoseconds(Clock::now() - start).count(); }

// The key is 0 if no program fits the call, and else 1. The run op chooses the program itself.
bool may_have_code(tf::OpKernelContext* context) {
  const tf::Tensor& key = context->input(context->num_inputs() - 1);
  return key.NumElements() == 1 && *static_cast<const int32_t*>(key.data()) != 0;
}

class CompileKernel : public tf::OpKernel {
 public:
  explicit CompileKernel(tf::OpKernelConstruction* context) : OpKernel(context), cluster_(cluster_of(context)) {
    OP_REQUIRES_OK(context, context->GetAttr("frame_places", &frame_places_));
  }

  bool IsExpensive() override { return cluster_ && !cluster_->flags().enable_lazy_compilation; }

  void Compute(tf::OpKernelContext* context) override {
    bool may_run = true;
    try {
      if (cluster_ && cluster_->needs_first_program()) {
        const Arguments arguments(context, inputs_of(context, frame_places_));
        may_run = cluster_->has_program_for(arguments.all(), environment_of(context));
      }
    } catch (const std::exception&) {
      may_run = false;
    }
    context->set_output(0, may_run ? yes_ : no_);
  }

 private:
  std::shared_ptr<Cluster> cluster_;
  tf::Tensor no_{int32_t{0}};
  tf::Tensor yes_{int32_t{1}};
  std::vector<int64_t> frame_places_;
};

class RunKernel : public tf::AsyncOpKernel {
 public:
  explicit RunKernel(tf::OpKernelConstruction* context)
      : AsyncOpKernel(context), cluster_(cluster_of(context)), fallback_(cluster_.get()), resources_(cluster_) {
    if (!context->status().ok()) return;
    OP_REQUIRES_OK(context, context->GetAttr("frame_places", &frame_places_));
    OP_REQUIRES_OK(context, context->GetAttr("weights", &weights_));
    try {
      const auto node = attribute<std::string>(context, "collective");
      if (cluster_) are_views_ = results_that_are_views(cluster_->function());
      result_count_ = node.empty() ? context->num_outputs() : bridge::kCollectiveOperands;
      if (!node.empty())
        collective_.emplace(context, node, (cluster_ ? cluster_->flags() : flags::Flags()).collective_timeout);
    } catch (const std::exception& error) {
      context->CtxFailure(internal(error));
    }
  }

  AsyncOpKernel* AsAsync() override { return collective_ ? this : nullptr; }

  void Compute(tf::OpKernelContext* context) override {
    if (collective_) return AsyncOpKernel::Compute(context);
    std::vector<tf::Tensor> results = run(context);
    if (context->status().ok()) finish(context, results);
  }

  void ComputeAsync(tf::OpKernelContext* context, DoneCallback done) override {
    std::vector<tf::Tensor> operands = run(context);
    if (!context->status().ok() || !collective_) return done();
    collective_->run(
        context, std::move(operands),
        [this, context, done = std::move(done)](const absl::Status& status, std::vector<tf::Tensor> results) {
          OP_REQUIRES_OK_ASYNC(context, status, done);
          finish(context, results);
          done();
        });
  }

 private:
  // On one path or the other. It may also fail the op.
  std::vector<tf::Tensor> run(tf::OpKernelContext* context) {
    Inputs inputs;
    try {
      inputs = inputs_of(context, frame_places_);
    } catch (const std::exception& error) {
      context->SetStatus(internal(error));
      return {};
    }
    std::vector<tf::Tensor> results;
    if (!cluster_) {
      fall_back(context, inputs, results);
      return results;
    }
    if (cluster_->flags().check_cluster_input_numerics && !has_finite_inputs(context, inputs)) return results;
    if (!cluster_->flags().dump_directory.empty()) {
      if (const Dumper::Finish dump = dumper_.begin(*cluster_, context, inputs)) {
        fall_back(context, inputs, results);
        dump(context->status(), results);
        return results;
      }
    }

    SpeedCheck* const speed_check = tf::OpDeterminismRequired() ? nullptr : cluster_->speed_check();
    const int size_class = speed_check == nullptr ? 0 : SpeedCheck::class_of(elements_in(inputs));
    const bool needs_dry_run = speed_check != nullptr && speed_check->is_open(size_class) &&
                               speed_check->wants_tensorflow(size_class) &&
                               !cluster_->does_work_that_follows_from_shapes();
    const std::optional<int64_t> dry_nanoseconds = needs_dry_run ? time_dry_run(context, inputs) : std::nullopt;
    if (needs_dry_run && !dry_nanoseconds) speed_check->give_up(size_class);
    const bool is_timed = speed_check != nullptr && speed_check->is_open(size_class);
    const bool is_probe = speed_check != nullptr && speed_check->wants_tensorflow(size_class);
    report::ClusterRecord* const record = cluster_->record();
    const auto start = is_timed || record != nullptr ? Clock::now() : Clock::time_point();
    const Cluster::Outcome outcome = is_probe ? Cluster::Outcome() : run_compiled(context, inputs, results);
    if (outcome.ending == Cluster::Ending::kFallsBack && context->status().ok()) fall_back(context, inputs, results);
    if (record != nullptr) record->note_call(1e-9 * static_cast<double>(nanoseconds_since(start)));
    if (!is_timed || !context->status().ok()) return results;
    if (dry_nanoseconds) {
      speed_check->note_probe_on_both_paths(size_class, *dry_nanoseconds, nanoseconds_since(start));
    } else {
      const SpeedCheck::Path path = outcome.lacked_code ? SpeedCheck::Path::kNoCode : SpeedCheck::Path::kCompiled;
      speed_check->note(size_class, is_probe ? SpeedCheck::Path::kProbe : path, nanoseconds_since(start));
    }
    return results;
  }

  // Fails the op, and not only the compiled path.
  bool has_finite_inputs(tf::OpKernelContext* context, const Inputs& inputs) const {
    try {
      report::check_numerics(cluster_->name(), cluster_->function(), "_Arg", Arguments(context, inputs).all());
    } catch (const InvalidInput& error) {
      context->SetStatus(absl::InvalidArgumentError(error.what()));
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): an input that we cannot read is TensorFlow's.
    }
    return context->status().ok();
  }

  // Weights are the same in every call, and would hide the differences.
  int64_t elements_in(const Inputs& inputs) const {
    int64_t elements = 0;
    for (const tf::Tensor* input : inputs) elements += input->NumElements();
    for (const int64_t weight : weights_) elements -= inputs[weight]->NumElements();
    return elements;
  }

  // Nothing if it would have to copy large variables.
  std::optional<int64_t> time_dry_run(tf::OpKernelContext* context, const Inputs& inputs) {
    constexpr int64_t kMostCopiedElements = 1 << 22;
    const auto start = Clock::now();
    try {
      ResumableCall arguments(context, inputs, *cluster_, weights_, resources_);
      int64_t elements = 0;
      for (const int input : cluster_->written()) elements += element_count(arguments.all()[input].dims);
      if (elements > kMostCopiedElements) return std::nullopt;
      cluster_->run_dry(arguments, intra_op_pool(context));
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): TensorFlow runs the call next, and meets that.
    }
    return nanoseconds_since(start);
  }

  // It may also fail the op.
  Cluster::Outcome run_compiled(tf::OpKernelContext* context, const Inputs& inputs, std::vector<tf::Tensor>& results) {
    if (!may_have_code(context) && cluster_->record() == nullptr) return {};
    const tsl::profiler::TraceMe event([&] { return "xlalite " + cluster_->name(); });
    std::optional<ResumableCall> call;
    try {
      call.emplace(context, inputs, *cluster_, weights_, resources_);
    } catch (const std::exception& error) {
      if (cluster_->record() != nullptr) cluster_->record()->note_fallback(error.what());
      return {};
    }
    std::deque<runtime::Variable> variables;
    try {
      std::vector<runtime::Value> values(result_count_);
      Cluster::Outcome outcome;
      try {
        outcome = cluster_->run(*call, environment_of(context), variables, values);
      } catch (const std::exception&) {
        call->write_back(variables);  // Some steps have written in place, so all that are done must count.
        throw;
      }
      if (outcome.ending == Cluster::Ending::kDone) results = call->commit(values, variables, are_views_);
      if (outcome.ending == Cluster::Ending::kStopped) {
        call->write_back(variables);
        if (context->status().ok()) context->SetStatus(call->host_status());
        if (context->status().ok()) context->SetStatus(absl::CancelledError("Operation was cancelled"));
      }
      count(outcome, *call);
      return outcome;
    } catch (const std::bad_alloc&) {
      context->SetStatus(
          absl::ResourceExhaustedError(text("xlalite: no memory for the results of {}", cluster_->name())));
    } catch (const std::exception& error) {
      context->SetStatus(internal(error));
    }
    return {};
  }

  // A call that was part TensorFlow's and part ours counts as both.
  void count(const Cluster::Outcome& outcome, const ResumableCall& call) const {
    jit::Stats& stats = process().context.stats;
    if (outcome.ending == Cluster::Ending::kDone && (outcome.has_run_code || !outcome.has_run_in_tensorflow))
      ++stats.compiled_runs;
    if (!outcome.has_run_in_tensorflow) return;
    ++stats.fallback_runs;
    cluster_->note_time_in_tensorflow(call.nanoseconds_in_tensorflow());
  }

  // A function gives all its int32 results on the host, and our op only those that follow from shapes.
  static void upload_integers(tf::OpKernelContext* context, std::vector<tf::Tensor>& results) {
    try {
      for (int output = 0; tf::Tensor & result : results) {
        if (context->output_memory_type(output++) == tf::DEVICE_MEMORY && is_kept_on_host(result.dtype()))
          result =
              copy_of(context, result.dtype(), result.shape(), static_cast<const char*>(result.data()), false, true);
      }
    } catch (const std::exception& error) {
      context->SetStatus(internal(error));
    }
  }

  void fall_back(tf::OpKernelContext* context, const Inputs& inputs, std::vector<tf::Tensor>& results) {
    ++process().context.stats.fallback_runs;
    int64_t nanoseconds = 0;
    results.resize(result_count_);
    context->SetStatus(fallback_.run(context, inputs, results, nanoseconds));
    if (cluster_) cluster_->note_time_in_tensorflow(nanoseconds);
    if (context->status().ok() && is_gpu(context->device())) upload_integers(context, results);
  }

  void finish(tf::OpKernelContext* context, std::vector<tf::Tensor>& results) const {
    try {
      if (cluster_ && cluster_->flags().print_cluster_outputs)
        report::print_outputs(cluster_->name(), cluster_->function(), Arguments(results).all());
      if (cluster_ && cluster_->flags().check_cluster_output_numerics)
        report::check_numerics(cluster_->name(), cluster_->function(), "_Retval", Arguments(results).all());
    } catch (const std::exception& error) {
      return context->SetStatus(absl::InvalidArgumentError(error.what()));
    }
    for (int output = 0; output < context->num_outputs(); ++output)
      context->set_output(output, std::move(results[output]));
  }

  std::shared_ptr<Cluster> cluster_;
  Fallback fallback_;
  Resources resources_;
  std::optional<Collective> collective_;
  size_t result_count_ = 0;
  std::vector<int64_t> frame_places_;
  std::vector<int64_t> weights_;
  std::vector<bool> are_views_;
  Dumper dumper_;
};

class KeepKernel : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;
  bool IsExpensive() override { return false; }
  void Compute(tf::OpKernelContext* /*context*/) override {}
};

#define XLALITE_CLUSTER_OP(name)                 \
  REGISTER_OP(name)                              \
      .Input("constants: Tconstants")            \
      .Input("args: Targs")                      \
      .Input("resources: Nresources * resource") \
      .Attr("Tconstants: list(type) >= 0")       \
      .Attr("Targs: list(type) >= 0")            \
      .Attr("Nresources: int >= 0")              \
      .Attr("definition: string")                \
      .Attr("cluster: string")                   \
      .Attr("shapes: list(shape) >= 0")          \
      .Attr("tensors: list(string) >= 0")        \
      .Attr("weights: list(int) >= 0")           \
      .Attr("frame_places: list(int) >= 0")      \
      .Attr("flags: string")                     \
      .Attr("has_sizes_from_data: bool")         \
      .SetShapeFn(tf::shape_inference::UnknownShape)

// Its state keeps both ops from being folded. The run op has none, since a session keeps stateful kernels for longer
// than the function runtime that its fallback uses.
XLALITE_CLUSTER_OP("_XlaliteCompile").Output("key: int32").SetIsStateful();
XLALITE_CLUSTER_OP("_XlaliteRun")
    .Input("key: int32")
    .Output("results: Tresults")
    .Attr("Tresults: list(type) >= 0")
    .Attr("collective: string = ''")
    .SetIsDistributedCommunication();  // Or the executor turns a lost peer's error into an internal one.

REGISTER_OP("_XlaliteKeep").SetIsStateful().SetShapeFn(tf::shape_inference::NoOutputs);
REGISTER_KERNEL_BUILDER(Name("_XlaliteKeep").Device(tf::DEVICE_CPU), KeepKernel);
REGISTER_KERNEL_BUILDER(Name("_XlaliteCompile").Device(tf::DEVICE_CPU), CompileKernel);
REGISTER_KERNEL_BUILDER(Name("_XlaliteRun").Device(tf::DEVICE_CPU), RunKernel);
// Attributes of each node put its int32 tensors on the host (export.cc).
REGISTER_KERNEL_BUILDER(Name("_XlaliteKeep").Device(tf::DEVICE_GPU), KeepKernel);
REGISTER_KERNEL_BUILDER(Name("_XlaliteCompile").Device(tf::DEVICE_GPU).HostMemory("resources").HostMemory("key"),
                        CompileKernel);
REGISTER_KERNEL_BUILDER(Name("_XlaliteRun").Device(tf::DEVICE_GPU).HostMemory("resources").HostMemory("key"),
                        RunKernel);

}  // namespace
}  // namespace xlalite::plugin
