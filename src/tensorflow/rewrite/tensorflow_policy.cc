#include <cmath>
#include <numeric>

#include "bridge/cpu_memory.h"
#include "ops/core/table.h"
#include "schedule/skinny_product.h"
#include "tensorflow/core/framework/memory_types.h"
#include "tensorflow/core/util/determinism.h"
#include "tensorflow/core/util/env_var.h"
#include "tensorflow/core/util/util.h"
#include "tensorflow/host_candidates.h"
#include "tensorflow/rewrite/passes.h"
#include "tsl/platform/cpu_info.h"

namespace xlalite::plugin {
namespace {

// Where it has both ops of such a pair, oneDNN gives the gradient of a tie to one cell. Otherwise each cell gets it.
void leave_onednn_pair(graph::Graph& graph, graph::Node& gradient) {
  graph::Node& forward = graph.nodes[gradient.inputs.at(1).node];
  if (forward.op != "MaxPool3D") return;
  gradient.attributes[ops::kHostRefusal] = forward.attributes[ops::kHostRefusal] =
      std::string("oneDNN breaks the ties of this pooling in its own way");
}

// For operands of r x k and k x n, and a result of r x n, this is r.
bool has_few_rows(const graph::Graph& graph, const graph::Node& node) {
  const auto elements = [](const graph::ValueType& value) {
    const bool is_known = value.shape && std::ranges::all_of(*value.shape, [](int64_t size) { return size > 0; });
    return is_known ? std::accumulate(value.shape->begin(), value.shape->end(), 1.0, std::multiplies()) : NAN;
  };
  if (node.inputs.size() < 2 || node.op.find("Conv") != std::string::npos) return false;
  const double rows =
      std::sqrt(elements(graph[node.inputs[0]]) * elements(node.outputs[0]) / elements(graph[node.inputs[1]]));
  return rows <= schedule::kMostSkinnyRows;
}

// With AMX, oneDNN is ahead of our micro-kernel on half types, unless memory sets the pace.
bool is_faster_in_onednn(const graph::Graph& graph, const graph::Node& node) {
  const ops::OpRule* rule = ops::rule_for(node.op);
  if (rule == nullptr || rule->work != ops::Work::kHeavy || node.outputs.empty() || has_few_rows(graph, node) ||
      node.op.find("Depthwise") != std::string::npos)
    return false;
  if (node.outputs[0].type == DType::kBF16) return TestCPUFeature(tsl::port::CPUFeature::AMX_BF16);
  return node.outputs[0].type == DType::kF16 && TestCPUFeature(tsl::port::CPUFeature::AMX_FP16);
}

// TensorFlow's kernel raises the error for a value that it cannot parse.
bool is_switched_on(const char* variable) {
  bool is_on = false;
  return !tf::ReadBoolFromEnvVar(variable, false, &is_on).ok() || is_on;
}

// Empty unless a setting changes what TensorFlow's kernel for GPUs does.
std::string setting_against(const graph::Node& node) {
  constexpr const char* kPassesNan = "TF_ENABLE_MAXPOOL_NANPROP";
  constexpr const char* kKeepsMoreData = "TF_USE_CUDNN_BATCHNORM_SPATIAL_PERSISTENT";
  const bool is_batch_norm = node.op.starts_with("FusedBatchNorm");
  const bool is_training = is_batch_norm && node.attribute<bool>("is_training", false);
  if (node.op.starts_with("MaxPool") && is_switched_on(kPassesNan)) return text("{} is set", kPassesNan);
  if (is_training && is_switched_on(kKeepsMoreData)) return text("{} is set", kKeepsMoreData);
  const bool may_be_refused =
      node.op.ends_with("CrossEntropyWithLogits") || (node.op.starts_with("FusedBatchNormGrad") && !is_training);
  return may_be_refused && tf::OpDeterminismRequired() ? "TensorFlow may refuse it on a GPU under op determinism" : "";
}

void note_cpu_memory(graph::Node& node) {
  const tf::Node& origin = *static_cast<const tf::Node*>(node.origin);
  tf::MemoryTypeVector inputs;
  tf::MemoryTypeVector outputs;
  // This fails for a call of a function by its name, which keeps each int32 on the CPU.
  const bool is_known =
      tf::MemoryTypesForNode(tf::OpRegistry::Global(), tf::DeviceType(tf::DEVICE_GPU), origin.def(), &inputs, &outputs)
          .ok();
  const auto note = [&](const char* side, const tf::DataTypeVector& types, const tf::MemoryTypeVector& memories) {
    Dims places;
    for (int place = 0; place < std::ssize(types); ++place) {
      if (is_known ? memories.at(place) == tf::HOST_MEMORY : is_kept_on_cpu(types[place])) places.push_back(place);
    }
    if (!places.empty()) node.attributes[side] = places;
  };
  note(bridge::kCpuInputs, origin.input_types(), inputs);
  note(bridge::kCpuOutputs, origin.output_types(), outputs);
}

}  // namespace

void apply_tensorflow_policy(graph::Graph& graph, const Devices& devices) {
  for (graph::Node& node : graph.nodes) {
    if (devices.is_remote(node.device))
      node.attributes[ops::kHostRefusal] = std::string("it runs in another process, which may lack xlalite");
    if (graph::is_gpu(node.device)) {
      note_cpu_memory(node);
      if (std::string reason = setting_against(node); !reason.empty()) node.attributes[ops::kHostRefusal] = reason;
      continue;
    }
    if (!tf::IsMKLEnabled()) continue;
    if (node.op == "MaxPool3DGrad") leave_onednn_pair(graph, node);
  }
}

void call_onednn_for_amx(graph::Graph& graph, tf::Graph& source, tf::Device& cpu) {
  for (int id = 0; id < graph.size() && tf::IsMKLEnabled(); ++id) {
    if (!graph::is_gpu(graph[id].device) && is_faster_in_onednn(graph, graph[id]) && ops::refusal_of(graph, id).empty())
      prefer_host_call(graph.nodes[id], source, "oneDNN runs it on AMX, which is faster", cpu);
  }
}

}  // namespace xlalite::plugin
