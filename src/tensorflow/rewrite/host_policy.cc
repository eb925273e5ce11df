#include "tensorflow/rewrite/host_policy.h"

#include "ops/core/table.h"
#include "tensorflow/core/util/util.h"
#include "tsl/platform/cpu_info.h"

namespace xlalite::plugin {
namespace {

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

}  // namespace

void apply_host_policy(graph::Graph& graph, const Devices& devices) {
  leave_remote_ops(graph, devices);
  leave_onednn_pairs(graph);
  note_faster_kernels(graph);
}

}  // namespace xlalite::plugin
