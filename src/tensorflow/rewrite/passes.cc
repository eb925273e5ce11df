// Our passes in TensorFlow's pipeline. None ever fails a graph that would run without us.
#include "tensorflow/rewrite/passes.h"

#include "base/log.h"
#include "bridge/bridge.h"
#include "bridge/candidates.h"
#include "bridge/loops_last.h"
#include "bridge/replicas.h"
#include "report/debug_files.h"
#include "tensorflow/control.h"
#include "tensorflow/core/common_runtime/optimization_registry.h"
#include "tensorflow/core/graph/node_builder.h"
#include "tensorflow/core/public/session_options.h"
#include "tensorflow/kernels/direct_entry.h"
#include "tensorflow/process.h"
#include "tensorflow/rewrite/capture.h"
#include "tensorflow/usage.h"
#include "tsl/profiler/lib/traceme.h"

namespace xlalite::plugin {
namespace {

constexpr int kMostNodes = 1'000'000;

// Empty for a session's graph.
std::string function_name(const tf::GraphOptimizationPassOptions& options) {
  return options.function_def == nullptr ? "" : options.function_def->signature().name();
}

bool is_eager_op(const tf::GraphOptimizationPassOptions& options) {
  return function_name(options).starts_with("__wrapped__");
}

// Keras chooses XLA by itself on a machine with a GPU, and its user then sees no effect of enable().
void mention_keras_steps_in_xla(const tf::Graph& graph, const std::function<bool(const tf::Node&)>& is_ours) {
  for (const tf::Node* node : graph.op_nodes()) {
    const tf::AttrValue* function = node->attrs().Find("f");
    if (function == nullptr || !has_mark(node->def(), "_XlaMustCompile") || !is_ours(*node)) continue;
    if (function->func().name().starts_with("__inference_one_step_on_data"))
      warn_once(
          "Keras has given this model to XLA. To use xlalite instead, pass jit_compile=False to model.compile(), or "
          "set xlalite_replace_xla.");
  }
}

int session_level(const tf::GraphOptimizationPassOptions& options) {
  return options.session_options == nullptr
             ? 0
             : options.session_options->config.graph_options().optimizer_options().global_jit_level();
}

bool is_one_of_several_workers(const tf::GraphOptimizationPassOptions& options) {
  return options.session_options != nullptr &&
         !options.session_options->config.experimental().collective_group_leader().empty();
}

// A function that has started warm keeps its settings in its entry, since it has no kernels that would show it.
std::shared_ptr<const Settings> settings_for(const tf::GraphOptimizationPassOptions& options) {
  const DirectEntry* entry = DirectEntry::of_this_thread(function_name(options));
  return entry != nullptr ? entry->settings() : process().settings.of_function(function_name(options));
}

// Grappler may leave a result that is a constant, and a direct call gets only its arguments and its cluster's results.
void pass_constant_results_through_ops(tf::Graph& graph) {
  std::vector<const tf::Edge*> edges;
  for (const tf::Edge* edge : graph.edges()) {
    if (edge->dst()->IsRetval() && !edge->IsControlEdge() && edge->src()->IsConstant()) edges.push_back(edge);
  }
  for (const tf::Edge* edge : edges) {
    tf::Node* identity = nullptr;
    throw_if_failed(tf::NodeBuilder(graph.NewName(edge->dst()->name()), "Identity")
                        .Input(edge->src())
                        .AssignedDevice(edge->src()->assigned_device_name())
                        .Finalize(&graph, &identity));
    throw_if_failed(graph.UpdateEdge(identity, 0, edge->dst(), 0));
  }
}

void cluster(const tf::GraphOptimizationPassOptions& options, const Settings& settings) {
  const tsl::profiler::TraceMe in_profiles("xlalite bridge");
  tf::Graph& target = **options.graph;
  if (target.num_op_nodes() > kMostNodes) throw Unsupported("it has more than {} nodes", kMostNodes);
  const PhaseClock clock(settings.record ? &settings.record->setup_phases : nullptr);
  PhaseClock::begin("prepare");
  std::vector<std::string> names;
  const auto name_and_keep = [&](const std::string& function) {
    return names.emplace_back(process().settings.name_call(function));
  };
  const DirectEntry* entry = DirectEntry::of_this_thread(function_name(options));
  bridge::Options bridge_options{.flags = settings.flags,
                                 .session_level = session_level(options),
                                 .fuel_spent = *settings.fuel_spent,
                                 .name_call = name_and_keep,
                                 .prefers_whole = entry != nullptr};
  if (!settings.record) bridge_options.has_lost = std::bind_front(&jit::Losers::contains, &process().context.losers);
  if (settings.flags.clustering_debug) bridge_options.dump = report::write_debug_file;
  const bool is_session = options.function_def == nullptr;
  const int parameters = is_session ? -1 : options.function_def->signature().input_arg_size();
  const Devices devices(options.device_set);
  // In a session, Grappler has been through the functions too.
  const auto simplify = [&] {
    if (!is_session && options.session_options != nullptr)
      simplify_control(target, *options.flib_def, options.session_options->config, devices.first_cpu());
  };
  // Grappler makes two rounds, and prunes only between them. What the second leaves unused still runs, and may fail.
  simplify();
  prune_control(target, *options.flib_def, is_session);
  simplify();
  if (settings.flags.clustering_fuel > 0) {
    fill_large_zeros(target);
    free_constants(target, settings.flags.gpu);
  }
  if (settings.capture) return settings.capture->take(target, *options.flib_def, devices.first_cpu(), parameters);
  if (entry != nullptr) pass_constant_results_through_ops(target);
  PhaseClock::begin("import");
  graph::Graph graph = import_graph(target, *options.flib_def, {Shapes::kInfer, devices.first_cpu(), is_session});
  apply_tensorflow_policy(graph, devices);
  if (devices.first_cpu() != nullptr && bridge::allows_host_calls(settings.flags))
    call_onednn_for_amx(graph, target, *devices.first_cpu());
  graph = bridge::with_loops_last(std::move(graph), bridge::Runs::kInTensorFlow);
  bridge::leave_inexact_updates(graph, is_one_of_several_workers(options));
  PhaseClock::begin("cluster");
  const bridge::Outcome outcome = bridge::run(graph, bridge_options);
  // The clusters need the level that holds for them, which may be the session's.
  flags::Flags flags = settings.flags;
  const int level = bridge::level_for(graph, flags, session_level(options));
  flags.auto_jit = {level, level};
  PhaseClock::begin("export");
  if (!outcome.clustering.clusters.empty())
    export_module(outcome.module, flags, parameters, target, *options.flib_def,
                  outcome.clustering.is_whole ? entry->id() : 0);
  // The bridge gives no reasons for a graph that it has seen before.
  if (settings.record && !outcome.clustering.reasons.empty())
    settings.record->note_clustering(graph, outcome.clustering, names);
  note_graph_in_usage(function_name(options), graph, outcome, names);
  jit::Stats& stats = process().context.stats;
  stats.clusters += std::ssize(outcome.clustering.clusters);
  stats.ops_clustered += outcome.ops_clustered;
  stats.ops_left += outcome.ops_left;
}

void prepare(const tf::GraphOptimizationPassOptions& options, const Settings& settings) {
  const PhaseClock clock(settings.record ? &settings.record->setup_phases : nullptr);
  PhaseClock::begin("prepare");
  tf::Graph& graph = **options.graph;
  tf::FunctionLibraryDefinition& library = *options.flib_def;
  const Devices devices(options.device_set, options.default_function_device);
  if (settings.capture) move_to_cpu(graph, library, *devices.first_cpu());
  const auto is_ours = [&](const tf::Node& node) {
    return settings.flags.gpu || devices.stays_on_cpus(node.def(), request_of(node), library);
  };
  if (settings.flags.replace_xla) take_calls_from_xla(graph, library, is_ours);
  mention_keras_steps_in_xla(graph, is_ours);
  const int level = bridge::level_for({}, settings.flags, session_level(options));
  const bool is_tf_function = options.function_def != nullptr && options.session_options != nullptr &&
                              !options.function_def->attr().contains("_tf_data_function");
  if (is_tf_function && level > 0 && settings.flags.clustering_fuel > 0)
    choose_implementations(graph, library, options.session_options->config, devices);
  if (level > 0 || settings.capture) keep_lookups_in_order(graph, library);
  keep_control_whole(graph, library,
                     {settings.flags, level, devices, options.function_def == nullptr, settings.capture != nullptr});
}

class BridgePass : public tf::GraphOptimizationPass {
  absl::Status Run(const tf::GraphOptimizationPassOptions& options) override {
    if (options.graph == nullptr || options.flib_def == nullptr || is_eager_op(options)) return absl::OkStatus();
    const std::shared_ptr<const Settings> settings = settings_for(options);
    if (!settings) return absl::OkStatus();
    try {
      name_inner_frames(**options.graph);
      cluster(options, *settings);
    } catch (const std::exception& error) {
      if (settings->capture) return absl::InvalidArgumentError(error.what());
      if (settings->record) settings->record->note_refusal(error.what());
      warn(text("a graph stays with TensorFlow: {}", error.what()));
    }
    keep_xla_off(**options.graph, settings->flags);
    return settings->capture ? absl::AbortedError("xlalite has taken the graph for an export") : absl::OkStatus();
  }
};

class PreparePass : public tf::GraphOptimizationPass {
  absl::Status Run(const tf::GraphOptimizationPassOptions& options) override {
    if (options.graph == nullptr || options.flib_def == nullptr || is_eager_op(options)) return absl::OkStatus();
    const std::shared_ptr<const Settings> settings = settings_for(options);
    if (!settings) return absl::OkStatus();
    try {
      prepare(options, *settings);
    } catch (const std::exception& error) {
      warn(text("the loops of a graph stay with TensorFlow: {}", error.what()));
    }
    return absl::OkStatus();
  }
};

class JitterPass : public tf::GraphOptimizationPass {
  absl::Status Run(const tf::GraphOptimizationPassOptions& options) override {
    const std::shared_ptr<const Settings> settings = settings_for(options);
    if (!settings || settings->flags.jitter_tensors.empty() || options.graph == nullptr) return absl::OkStatus();
    if (is_eager_op(options)) return absl::OkStatus();
    return add_jitter(**options.graph, settings->flags);
  }
};

}  // namespace

void register_passes() {
  // Before functions are inlined (10) and Grappler renames nodes.
  REGISTER_OPTIMIZATION(tf::OptimizationPassRegistry::PRE_PLACEMENT, 9, JitterPass);
  REGISTER_OPTIMIZATION(tf::OptimizationPassRegistry::PRE_PLACEMENT, 9, PreparePass);
  // After Grappler, and before XLA's bridge (5 to 60).
  REGISTER_OPTIMIZATION(tf::OptimizationPassRegistry::POST_REWRITE_FOR_EXEC, 3, BridgePass);
}

}  // namespace xlalite::plugin
