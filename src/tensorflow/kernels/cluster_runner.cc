#include "tensorflow/kernels/cluster_runner.h"

#include <list>

#include "absl/cleanup/cleanup.h"
#include "base/checkpoint.h"
#include "base/denormals.h"
#include "bridge/collectives.h"
#include "ops/core/table.h"
#include "report/numerics.h"
#include "tensorflow/core/framework/device.h"
#include "tensorflow/core/platform/threadpool.h"
#include "tensorflow/core/util/determinism.h"
#include "tensorflow/core/util/work_sharder.h"
#include "tensorflow/kernels/gpu_proof.h"
#include "tensorflow/kernels/import_cluster.h"
#include "tensorflow/kernels/values.h"
#include "tensorflow/process.h"
#include "tsl/profiler/lib/traceme.h"

namespace xlalite::plugin {
namespace {

using jit::Cluster;
using jit::SpeedCheck;

// How a call has gone.
enum class Course : uint8_t {
  kWithoutCode,  // It had no program, or was not to use one.
  kHandedBack,   // It had its programs, and TensorFlow still had to run all of it or a part.
  kCompiled,
};

Course course_of(const Cluster::Outcome& outcome) {
  if (outcome.lacked_code) return Course::kWithoutCode;
  return outcome.ending == Cluster::Ending::kFallsBack || outcome.has_run_in_tensorflow ? Course::kHandedBack
                                                                                        : Course::kCompiled;
}

// Those that come from an argument, a variable, a loop or a list through ops that move no data.
std::vector<bool> results_that_are_views(const graph::Graph& function) {
  std::vector<bool> is_view;
  for (const graph::Node& node : function.nodes) {
    const ops::OpRule* rule = ops::rule_of(node);
    const bool passes_on = rule == nullptr || rule->work == ops::Work::kView;
    is_view.push_back(node.op == "_Arg" || ops::runs_as_step(node) ||
                      (passes_on && !node.inputs.empty() && is_view[node.inputs[0].node]));
  }
  std::vector<bool> results;
  for (const int id : border_of(function, "_Retval")) results.push_back(is_view[id]);
  return results;
}

runtime::ThreadPool intra_op_pool(tf::OpKernelContext* context) {
  const tf::DeviceBase::CpuWorkerThreads* threads = context->device()->tensorflow_cpu_worker_threads();
  // A tf.data pipeline may set a limit.
  return {std::clamp(tf::GetPerThreadMaxParallelism(), 1, threads_of(context)),
          [threads](std::function<void()> work) { threads->workers->Schedule(std::move(work)); },
          &busy_teams_of(context)};
}

Tally& tally_for(Usage& usage, const Cluster::Outcome& outcome, bool is_for_tensorflow) {
  if (outcome.lacked_code && !is_for_tensorflow) return usage.runs_before_code;
  return outcome.ending == Cluster::Ending::kFallsBack ? usage.runs_handed_back : usage.runs_with_code;
}

}  // namespace

jit::Environment environment_of(tf::OpKernelContext* context) {
  return {backend_of(context), intra_op_pool(context), tf::OpDeterminismRequired(), is_gpu(context->device())};
}

ClusterRunner::ClusterRunner(std::shared_ptr<Cluster> cluster, const tf::NodeDef& op)
    : cluster_(std::move(cluster)),
      fallback_(cluster_.get()),
      resources_(cluster_),
      weights_(attribute<std::vector<int64_t>>(op, "weights")),
      result_count_(attribute<std::string>(op, "collective").empty()
                        ? attribute<tf::DataTypeVector>(op, "Tresults").size()
                        : bridge::kCollectiveOperands) {
  if (!cluster_) return;
  are_views_ = results_that_are_views(cluster_->function());
  usage_ = usage_of_cluster(cluster_->name());
  for (int id = 0; usage_ != nullptr && id < std::ssize(resources_.kernels); ++id) {
    const Origins::HostNode& host = resources_.kernels.node(id);
    resources_.host_call_usage.push_back(
        usage_of_host_call(cluster_->name(), host.path, host.node->type_string(), host.reason));
  }
}

bool ClusterRunner::run(tf::OpKernelContext* context, const Inputs& inputs, Caller caller,
                        std::vector<tf::Tensor>& results) {
  const FlushDenormals flush;  // A direct call runs TensorFlow's kernels on the user's thread.
  if (!cluster_) {
    fall_back(context, inputs, results);
    return true;
  }
  if (cluster_->flags().check_cluster_input_numerics && !has_finite_inputs(context, inputs)) return true;
  if (!cluster_->flags().dump_directory.empty()) {
    if (const Dumper::Finish dump = dumper_.begin(*cluster_, context, inputs)) {
      fall_back(context, inputs, results);
      dump(context->status(), results);
      return true;
    }
  }

  const bool has_company = running_calls_++ > 0;
  const absl::Cleanup leave = [this] { --running_calls_; };
  const Timing timing = timing_for(context, inputs, has_company);
  report::ClusterRecord* const record = cluster_->record();
  CallTimer::Start start = timing.is_timed || record != nullptr ? CallTimer::start(context) : CallTimer::Start();
  const Tally::Time counted_start = Tally::start_if(usage_ != nullptr);
  Cluster::Outcome outcome;
  // A report tries the code even if there is none, to learn why.
  if (timing.is_for_tensorflow || (caller == Caller::kOpWithoutCode && record == nullptr)) {
    fall_back(context, inputs, results);
  } else {
    outcome = run_proven(context, inputs, results);
    if (outcome.ending == Cluster::Ending::kFallsBack && context->status().ok()) {
      if (caller == Caller::kOnlyForCode) return false;
      fall_back(context, inputs, results);
    }
  }
  if (record != nullptr) record->note_call(seconds_since(start.time));
  if (usage_ != nullptr) tally_for(*usage_, outcome, timing.is_for_tensorflow).add_since(counted_start);
  if (context->status().ok() && !outcome.unproven) learn_from(outcome, context, timing, std::move(start));
  return true;
}

// A call that was handed back or met rare values did more work than usual, so its time is left out.
void ClusterRunner::learn_from(const Cluster::Outcome& outcome, tf::OpKernelContext* context, const Timing& timing,
                               CallTimer::Start start) {
  using enum SpeedCheck::Path;
  const Course course = course_of(outcome);
  if (course != Course::kWithoutCode) hand_backs_.note(course == Course::kHandedBack);
  if (!timing.is_timed || course == Course::kHandedBack || outcome.has_met_rare_values) return;
  const SpeedCheck::Path path = timing.is_for_tensorflow ? kProbe : (course == Course::kCompiled ? kCompiled : kNoCode);
  timer_.stop(context, std::move(start), [&check = *cluster_->speed_check(), timing, path](int64_t nanoseconds) {
    if (timing.dry_nanoseconds)
      return check.note_probe_on_both_paths(timing.size_class, *timing.dry_nanoseconds, nanoseconds);
    check.note(timing.size_class, path, nanoseconds);
  });
}

ClusterRunner::Timing ClusterRunner::timing_for(tf::OpKernelContext* context, const Inputs& inputs, bool has_company) {
  constexpr size_t kMostUnreadTimes = 64;
  SpeedCheck* const check = tf::OpDeterminismRequired() ? nullptr : cluster_->speed_check();
  if (check == nullptr) return {};
  if (hand_backs_.skips_code()) return {.is_for_tensorflow = true};
  const size_t unread = timer_.report_finished();
  const int size_class = SpeedCheck::class_of(elements_in(inputs), has_company);
  if (!check->is_open(size_class))
    return {.size_class = size_class, .is_for_tensorflow = check->wants_tensorflow(size_class)};
  if (!check->wants_tensorflow(size_class)) return {.size_class = size_class, .is_timed = unread < kMostUnreadTimes};
  // The CPU may be many calls ahead of a GPU. It makes one probe, and no other until that has been read.
  if (unread > 0) return {};
  Timing probe{.size_class = size_class, .is_timed = true, .is_for_tensorflow = true};
  if (cluster_->does_work_that_follows_from_shapes()) return probe;
  probe.dry_nanoseconds = time_dry_run(context, inputs);
  if (probe.dry_nanoseconds) return probe;
  check->give_up(size_class);
  return {};
}

// Fails the op, and not only the compiled path.
bool ClusterRunner::has_finite_inputs(tf::OpKernelContext* context, const Inputs& inputs) const {
  try {
    report::check_numerics(cluster_->name(), cluster_->function(), "_Arg", Arguments(context, inputs).all());
  } catch (const InvalidInput& error) {
    context->SetStatus(absl::InvalidArgumentError(error.what()));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): an input that we cannot read is TensorFlow's.
  }
  return context->status().ok();
}

// Weights are the same in every call, and would hide the differences.
int64_t ClusterRunner::elements_in(const Inputs& inputs) const {
  int64_t elements = 0;
  for (const tf::Tensor* input : inputs) elements += input->NumElements();
  for (const int64_t weight : weights_) elements -= inputs[weight]->NumElements();
  return elements;
}

// Null if it would have to copy large variables, or keep another thread waiting.
std::shared_ptr<int64_t> ClusterRunner::time_dry_run(tf::OpKernelContext* context, const Inputs& inputs) {
  constexpr int64_t kMostCopiedElements = 1 << 22;
  CallTimer::Start start = CallTimer::start(context);
  try {
    ResumableCall arguments(context, inputs, *cluster_, weights_, resources_);
    int64_t elements = 0;
    for (const int input : cluster_->written()) elements += element_count(arguments.all()[input].dims);
    if (elements > kMostCopiedElements) return nullptr;
    if (!cluster_->run_dry(arguments, intra_op_pool(context))) return nullptr;
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): TensorFlow runs the call next, and meets that.
  }
  auto nanoseconds = std::make_shared<int64_t>();
  timer_.stop(context, std::move(start), [nanoseconds](int64_t taken) { *nanoseconds = taken; });
  return nanoseconds;
}

// A report compares and restores all by itself, and must see what the code gives.
Cluster::Outcome ClusterRunner::run_proven(tf::OpKernelContext* context, const Inputs& inputs,
                                           std::vector<tf::Tensor>& results) {
  std::optional<jit::Environment> environment;
  try {
    environment.emplace(environment_of(context));
  } catch (const std::exception& error) {
    context->SetStatus(internal(error));
    return {};
  }
  environment->needs_proofs = environment->is_gpu && cluster_->record() == nullptr;
  Cluster::Outcome outcome = run_compiled(context, inputs, *environment, results);
  if (outcome.unproven) {
    const bool waits = !cluster_->is_lazy(*environment);
    prove(context, inputs, *outcome.unproven, waits);
    if (waits) outcome = run_compiled(context, inputs, *environment, results);
  }
  return outcome;
}

void ClusterRunner::prove(tf::OpKernelContext* context, const Inputs& inputs, int program, bool waits) {
  const auto ours = [&](const Inputs& own) {
    ResumableCall call(context, own, *cluster_, weights_, resources_);
    std::deque<runtime::Variable> variables;
    std::vector<runtime::Value> values(result_count_);
    const Cluster::Outcome outcome = cluster_->run(call, environment_of(context), variables, values);
    if (outcome.ending != Cluster::Ending::kDone) throw Unsupported("{}", outcome.refusal);
    return call.commit(values, variables, are_views_);
  };
  const auto theirs = [&](const Inputs& own) {
    std::vector<tf::Tensor> results;
    const absl::Status status = run_in_tensorflow(context, own, results);
    if (absl::IsResourceExhausted(status)) throw std::bad_alloc();
    if (!status.ok()) throw Stopped(std::string(status.message()));
    return results;
  };
  const auto lock = waits ? std::unique_lock(awaited_proof_) : std::unique_lock<std::mutex>();
  if (cluster_->proofs().claim(program)) prove_on_gpu(context, inputs, cluster_, program, ours, theirs, waits);
}

Cluster::Outcome ClusterRunner::run_compiled(tf::OpKernelContext* context, const Inputs& inputs,
                                             const jit::Environment& environment, std::vector<tf::Tensor>& results) {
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
      outcome = cluster_->run(*call, environment, variables, values);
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
    call->turn_after_sparse_ops(variables);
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
void ClusterRunner::count(const Cluster::Outcome& outcome, const ResumableCall& call) const {
  jit::Stats& stats = process().context.stats;
  if (outcome.ending == Cluster::Ending::kDone && (outcome.has_run_code || !outcome.has_run_in_tensorflow))
    ++stats.compiled_runs;
  if (!outcome.has_run_in_tensorflow) return;
  ++stats.fallback_runs;
  if (usage_ != nullptr && !outcome.lacked_code) usage_->steps_in_tensorflow.add(call.nanoseconds_in_tensorflow());
  cluster_->note_time_in_tensorflow(call.nanoseconds_in_tensorflow());
}

void ClusterRunner::fall_back(tf::OpKernelContext* context, const Inputs& inputs, std::vector<tf::Tensor>& results) {
  ++process().context.stats.fallback_runs;
  context->SetStatus(run_in_tensorflow(context, inputs, results));
}

absl::Status ClusterRunner::run_in_tensorflow(tf::OpKernelContext* context, Inputs inputs,
                                              std::vector<tf::Tensor>& results) {
  std::list<tf::Tensor> copies;  // TensorFlow's kernels need aligned tensors, and may keep them.
  for (const tf::Tensor*& input : inputs) {
    if (is_borrowed(*input)) input = &copies.emplace_back(pooled_copy_of(*input));
  }
  int64_t nanoseconds = 0;
  results.resize(result_count_);
  absl::Status status = fallback_.run(context, inputs, results, nanoseconds);
  if (cluster_) cluster_->note_time_in_tensorflow(nanoseconds);
  return status;
}

}  // namespace xlalite::plugin
