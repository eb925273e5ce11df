// Our passes in TensorFlow's pipeline. None ever fails a graph that would run without us.
#include <algorithm>

#include "bridge/bridge.h"
#include "bridge/candidates.h"
#include "jit/stats.h"
#include "ops/core/table.h"
#include "report/debug_files.h"
#include "tensorflow/core/common_runtime/optimization_registry.h"
#include "tensorflow/core/graph/node_builder.h"
#include "tensorflow/core/public/session_options.h"
#include "tensorflow/core/util/util.h"
#include "tensorflow/rewrite/export.h"
#include "tensorflow/rewrite/prepare.h"
#include "tensorflow/rewrite/prune.h"
#include "tensorflow/rewrite/simplify.h"
#include "tensorflow/settings.h"
#include "tsl/platform/cpu_info.h"
#include "tsl/profiler/lib/traceme.h"

namespace xlalite::plugin {
namespace {

constexpr int kMostNodes = 1'000'000;

// TensorFlow's own auto-clustering leaves a graph alone if any node has this.
void keep_xla_off(tf::Graph& graph) { graph.source_node()->AddAttr("_XlaAlreadyClustered", true); }

// Empty for a session's graph.
std::string function_name(const tf::GraphOptimizationPassOptions& options) {
  return options.function_def == nullptr ? "" : options.function_def->signature().name();
}

bool is_eager_op(const tf::GraphOptimizationPassOptions& options) {
  return function_name(options).starts_with("__wrapped__");
}

bool is_handed_back(const tf::GraphOptimizationPassOptions& options) {
  return options.function_def != nullptr && options.function_def->attr().contains(bridge::kHandedBack);
}

// Where it has both ops of such a pair, oneDNN gives the gradient of a tie to one cell. Otherwise each cell gets it.
void leave_onednn_pairs(graph::Graph& graph) {
  for (graph::Node& node : graph.nodes) {
    if (node.op != "MaxPool3DGrad" || !tf::IsMKLEnabled()) continue;
    graph::Node& forward = graph.nodes[node.inputs.at(1).node];
    if (forward.op != "MaxPool3D") continue;
    node.attributes[ops::kHostRefusal] = forward.attributes[ops::kHostRefusal] =
        std::string("oneDNN breaks the ties of this pooling in its own way");
  }
}

void leave_remote_ops(graph::Graph& graph, const Devices& devices) {
  for (graph::Node& node : graph.nodes) {
    if (devices.is_remote(node.device))
      node.attributes[ops::kHostRefusal] = std::string("it runs in another process, which may lack xlalite");
  }
}

// With matrix instructions for half types, oneDNN is ahead of a micro-kernel in f32.
void note_faster_kernels(graph::Graph& graph) {
  using tsl::port::CPUFeature;
  const auto has = tsl::port::TestCPUFeature;
  for (graph::Node& node : graph.nodes) {
    const DType type = node.outputs.empty() || !tf::IsMKLEnabled() ? DType::kOpaque : node.outputs[0].type;
    if ((type == DType::kBF16 && has(CPUFeature::AVX512_BF16)) || (type == DType::kF16 && has(CPUFeature::AMX_FP16))) {
      const ops::OpRule* rule = ops::rule_for(node.op);
      if (rule != nullptr && rule->work == ops::Work::kHeavy) node.attributes[ops::kHostIsFaster] = true;
    }
  }
}

// Keras chooses XLA by itself on a machine with a GPU, and its user then sees no effect of enable().
void mention_keras_steps_in_xla(const tf::Graph& graph) {
  for (const tf::Node* node : graph.op_nodes()) {
    const tf::AttrValue* function = node->attrs().Find("f");
    const tf::AttrValue* goes_to_xla = node->attrs().Find("_XlaMustCompile");
    if (function == nullptr || goes_to_xla == nullptr || !goes_to_xla->b()) continue;
    if (function->func().name().starts_with("__inference_one_step_on_data"))
      runtime::warn_once(
          "Keras has given this model to XLA. To use xlalite instead, pass jit_compile=False to model.compile().");
  }
}

int session_level(const tf::GraphOptimizationPassOptions& options) {
  return options.session_options == nullptr
             ? 0
             : options.session_options->config.graph_options().optimizer_options().global_jit_level();
}

void cluster(const tf::GraphOptimizationPassOptions& options, const Settings& settings) {
  const tsl::profiler::TraceMe in_profiles("xlalite bridge");
  tf::Graph& target = **options.graph;
  if (target.num_op_nodes() > kMostNodes) throw Unsupported("it has more than {} nodes", kMostNodes);
  std::vector<std::string> names;
  const auto name_and_keep = [&](const std::string& function) { return names.emplace_back(name_call(function)); };
  bridge::Options bridge_options{.flags = settings.flags,
                                 .session_level = session_level(options),
                                 .fuel_spent = *settings.fuel_spent,
                                 .name_call = name_and_keep};
  if (settings.flags.clustering_debug) bridge_options.dump = runtime::dump;
  const bool is_session = options.function_def == nullptr;
  // In a session, Grappler has been through the functions too.
  if (!is_session && options.session_options != nullptr)
    simplify_control(target, *options.flib_def, options.session_options->config);
  prune_control(target, *options.flib_def, is_session);
  graph::Graph graph = import_graph(target, *options.flib_def, Shapes::kInfer);
  leave_remote_ops(graph, Devices(options.device_set));
  leave_onednn_pairs(graph);
  note_faster_kernels(graph);
  const bridge::Outcome outcome = bridge::run(graph, bridge_options);
  const int parameters = is_session ? -1 : options.function_def->signature().input_arg_size();
  // The clusters need the level that holds for them, which may be the session's.
  flags::Flags flags = settings.flags;
  const int level = bridge::level_for(graph, flags, session_level(options));
  flags.auto_jit = {level, level};
  if (!outcome.clustering.clusters.empty()) export_module(outcome.module, flags, parameters, target, *options.flib_def);
  // The bridge gives no reasons for a graph that it has seen before.
  if (settings.record && !outcome.clustering.reasons.empty())
    settings.record->note_clustering(graph, outcome.clustering, names);
  runtime::stats.clusters += std::ssize(outcome.clustering.clusters);
  runtime::stats.ops_clustered += outcome.ops_clustered;
  runtime::stats.ops_left += outcome.ops_left;
}

class BridgePass : public tf::GraphOptimizationPass {
  absl::Status Run(const tf::GraphOptimizationPassOptions& options) override {
    if (options.graph == nullptr || options.flib_def == nullptr || is_eager_op(options)) return absl::OkStatus();
    const std::shared_ptr<const Settings> settings = settings_for(function_name(options));
    const bool is_fallback = is_handed_back(options);
    if (settings || is_fallback) keep_xla_off(**options.graph);
    try {
      if (settings && !is_fallback) cluster(options, *settings);
    } catch (const std::exception& error) {
      if (settings->record) settings->record->note_refusal(error.what());
      runtime::warn(text("a graph stays with TensorFlow: {}", error.what()));
    }
    return absl::OkStatus();
  }
};

class PreparePass : public tf::GraphOptimizationPass {
  absl::Status Run(const tf::GraphOptimizationPassOptions& options) override {
    if (options.graph == nullptr || options.flib_def == nullptr || is_eager_op(options)) return absl::OkStatus();
    const std::shared_ptr<const Settings> settings = settings_for(function_name(options));
    try {
      if (settings) mention_keras_steps_in_xla(**options.graph);
      const Devices devices(options.device_set);
      if (is_handed_back(options)) {
        release_control(**options.graph, *options.flib_def);
      } else if (settings && devices.are_all_cpus()) {  // Or a loop may get a device for which we do not compile.
        const int level = bridge::level_for({}, settings->flags, session_level(options));
        keep_control_whole(**options.graph, *options.flib_def,
                           {settings->flags, level, devices, options.function_def == nullptr});
      }
    } catch (const std::exception& error) {
      runtime::warn(text("the loops of a graph stay with TensorFlow: {}", error.what()));
    }
    return absl::OkStatus();
  }
};

absl::Status add_jitter(tf::Graph& graph, tf::Node& node, int output, double amount) {
  const tf::DataType type = node.output_type(output);
  if (!is_float(dtype_of(type))) {
    return absl::InvalidArgumentError(
        text("tf_introduce_floating_point_jitter_to_tensors: {}:{} holds no floats", node.name(), output));
  }
  tf::Tensor value(type, {});
  const uint64_t bits = Scalar::from_double(dtype_of(type), amount).bits();
  std::memcpy(value.data(), &bits, value.TotalBytes());
  const std::vector<const tf::Edge*> edges(node.out_edges().begin(), node.out_edges().end());
  const auto builder = [&](const char* op) {
    return tf::NodeBuilder(graph.NewName(node.name() + "/jitter"), op).Device(node.requested_device());
  };
  tf::Node* constant = nullptr;
  tf::Node* sum = nullptr;
  // The control edge puts the constant in the node's loop.
  TF_RETURN_IF_ERROR(
      builder("Const").Attr("dtype", type).Attr("value", value).ControlInput(&node).Finalize(&graph, &constant));
  TF_RETURN_IF_ERROR(builder("AddV2").Input(&node, output).Input(constant).Finalize(&graph, &sum));
  for (const tf::Edge* edge : edges) {
    if (edge->src_output() == output) TF_RETURN_IF_ERROR(graph.UpdateEdge(sum, 0, edge->dst(), edge->dst_input()));
  }
  return absl::OkStatus();
}

class JitterPass : public tf::GraphOptimizationPass {
  absl::Status Run(const tf::GraphOptimizationPassOptions& options) override {
    const std::shared_ptr<const Settings> settings = settings_for(function_name(options));
    if (!settings || settings->flags.jitter_tensors.empty() || options.graph == nullptr) return absl::OkStatus();
    tf::Graph& graph = **options.graph;
    if (is_eager_op(options) || is_handed_back(options)) return absl::OkStatus();
    const flags::Names& names = settings->flags.jitter_tensors;
    for (const auto& [name, node] : graph.BuildNodeNameIndex()) {
      for (int output = 0; output < node->num_outputs(); ++output) {
        const bool is_named = std::ranges::count(names, text("{}:{}", name, output)) > 0 ||
                              (output == 0 && std::ranges::count(names, name) > 0);
        if (is_named) TF_RETURN_IF_ERROR(add_jitter(graph, *node, output, settings->flags.jitter_amount));
      }
    }
    return absl::OkStatus();
  }
};

// Before functions are inlined (10) and Grappler renames nodes.
REGISTER_OPTIMIZATION(tf::OptimizationPassRegistry::PRE_PLACEMENT, 9, JitterPass);
REGISTER_OPTIMIZATION(tf::OptimizationPassRegistry::PRE_PLACEMENT, 9, PreparePass);
// After Grappler, and before XLA's bridge (5 to 60).
REGISTER_OPTIMIZATION(tf::OptimizationPassRegistry::POST_REWRITE_FOR_EXEC, 3, BridgePass);

}  // namespace
}  // namespace xlalite::plugin
