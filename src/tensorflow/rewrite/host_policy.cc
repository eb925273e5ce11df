#include <cmath>
#include <numeric>

#include "ops/core/table.h"
#include "schedule/stream.h"
#include "tensorflow/core/util/util.h"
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
  return rows <= schedule::kMostStreamedRows;
}

// With matrix instructions for half types, oneDNN is ahead of a micro-kernel in f32, unless memory sets the pace.
bool is_faster_in_onednn(const graph::Graph& graph, const graph::Node& node) {
  const ops::OpRule* rule = ops::rule_for(node.op);
  if (rule == nullptr || rule->work != ops::Work::kHeavy || node.outputs.empty() || has_few_rows(graph, node))
    return false;
  if (node.outputs[0].type == DType::kBF16) return TestCPUFeature(tsl::port::CPUFeature::AVX512_BF16);
  return node.outputs[0].type == DType::kF16 && TestCPUFeature(tsl::port::CPUFeature::AMX_FP16);
}

}  // namespace

void apply_host_policy(graph::Graph& graph, const Devices& devices) {
  for (graph::Node& node : graph.nodes) {
    if (devices.is_remote(node.device))
      node.attributes[ops::kHostRefusal] = std::string("it runs in another process, which may lack xlalite");
    if (!tf::IsMKLEnabled()) continue;
    if (node.op == "MaxPool3DGrad") leave_onednn_pair(graph, node);
    if (is_faster_in_onednn(graph, node)) node.attributes[ops::kHostIsFaster] = true;
  }
}

}  // namespace xlalite::plugin
