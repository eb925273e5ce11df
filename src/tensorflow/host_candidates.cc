#include "tensorflow/host_candidates.h"

#include <algorithm>
#include <map>

#include "base/forks.h"
#include "ops/core/effects.h"
#include "ops/core/table.h"
#include "tensorflow/core/framework/attr_value_util.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/random_streams.h"

namespace xlalite::plugin {
namespace {

constexpr const char* kPreferredKernel = "_xlalite_host_reason";

using ops::HostKernel;

// A handle or a variant that an unknown op takes may be a queue's or a dataset's, or belong to one step. Names that
// begin with an underscore are TensorFlow's internal ones, such as its fused products.
bool must_stay_outside(const tf::Node& node, ops::Effects effects) {
  const auto is_object = [](tf::DataType type) { return type == tf::DT_RESOURCE || type == tf::DT_VARIANT; };
  if (node.type_string().starts_with('_')) return node.type_string() != kRandomStreamOp && !is_heavy(node);
  if (!effects.has_any(ops::kIsUnknown)) return effects.has_any(ops::kNeedsExecutor);
  return std::ranges::any_of(node.input_types(), is_object) || std::ranges::any_of(node.output_types(), is_object);
}

bool has_plain_signature(const tf::Node& node) {
  const auto is_function = [](const tf::OpDef::AttrDef& attribute) {
    return attribute.type().find("func") != std::string::npos;
  };
  const tf::AttrValue* format = node.attrs().Find("data_format");
  return std::ranges::none_of(node.op_def().attr(), is_function) &&
         std::ranges::none_of(node.input_types(), tf::IsRefType) &&
         std::ranges::none_of(node.output_types(), tf::IsRefType) &&
         std::ranges::count(node.output_types(), tf::DT_RESOURCE) == 0 &&
         (format == nullptr || !format->s().starts_with("NC"));  // Only a later rewrite for oneDNN lets those run.
}

HostKernel kind_of_kernel(const tf::Node& node, ops::Effects effects) {
  if (effects.has_any(ops::kMayBlock | ops::kReadsVariables | ops::kWritesVariables | ops::kWritesInput))
    return HostKernel::kUnlocked;
  return effects.has_any(ops::kKeepsState) || node.op_def().is_stateful() ? HostKernel::kEffects : HostKernel::kPure;
}

// Only an object of a kernel's class can tell, so one is made of each class. An op whose kernel cannot be made fails
// its whole graph before any op runs, which it does only outside a cluster. That may depend on its attributes and on op
// determinism, so for an op of TensorFlow's own, whose constructor has no effect, one is made each time.
bool has_synchronous_kernel(const tf::Node& node, ops::Effects effects, tf::Device& cpu, int graph_version) {
  static auto& mutex = *new Mutex;
  static auto& known = *new std::map<std::string, bool>;
  std::string name;
  if (!tf::FindKernelDef(tf::DEVICE_CPU, node.def(), nullptr, &name).ok()) return false;
  const std::scoped_lock lock(mutex);
  if (const auto found = known.find(name); found != known.end() && effects.has_any(ops::kIsUnknown))
    return found->second;
  tf::OpKernel* made = nullptr;
  const absl::Status status = tf::CreateOpKernel(tf::DEVICE_CPU, &cpu, cpu.GetAllocator({}), nullptr,
                                                 cpu.resource_manager(), node.properties(), graph_version, &made);
  const std::unique_ptr<tf::OpKernel> kernel(made);
  return status.ok() && (known[name] = kernel->AsAsync() == nullptr);
}

// A cluster is named by its content, and our graph lacks some kinds of attribute.
std::string fingerprint_of_attributes(const tf::Node& node) {
  std::map<std::string_view, uint64_t> sorted;
  for (const auto& [key, value] : node.def().attr()) {
    if (!key.starts_with('_')) sorted[key] = tf::AttrValueHash(value);
  }
  Hash hash;
  for (const auto& [key, value] : sorted) hash.add(value);
  return to_text(hash);
}

// With no reason, its lowering decides whether the kernel runs.
void mark_host_call(graph::Node& node, const std::string& reason, tf::Device& cpu, int graph_version, bool is_session) {
  const tf::Node& origin = *static_cast<const tf::Node*>(node.origin);
  const ops::Effects effects = ops::effects_of(node.op);
  if (must_stay_outside(origin, effects) || !has_plain_signature(origin)) return;
  const HostKernel kind = kind_of_kernel(origin, effects);
  if ((is_session && kind != HostKernel::kPure) || !has_synchronous_kernel(origin, effects, cpu, graph_version)) return;
  node.attributes[ops::kHostKernel] = static_cast<int64_t>(kind);
  node.attributes["_host_attributes"] = fingerprint_of_attributes(origin);
  node.attributes.erase(ops::kHostRefusal);
  if (!reason.empty()) node.attributes[ops::kHostReason] = reason;
}

}  // namespace

bool is_heavy(const tf::Node& node) {
  const ops::OpRule* rule = ops::rule_for(node.type_string());
  return rule != nullptr && rule->work == ops::Work::kHeavy;
}

void mark_host_calls(graph::Graph& graph, tf::Device& cpu, int graph_version, bool is_session) {
  for (int id = 0; id < graph.size(); ++id) {
    const tf::AttrValue* preferred = static_cast<const tf::Node*>(graph[id].origin)->attrs().Find(kPreferredKernel);
    const std::string reason = preferred != nullptr ? preferred->s() : ops::refusal_of(graph, id);
    if (!reason.empty() || ops::rule_for(graph[id].op)->may_call_kernel)
      mark_host_call(graph.nodes[id], reason, cpu, graph_version, is_session);
  }
}

void prefer_host_call(graph::Node& node, tf::Graph& source, const std::string& reason, tf::Device& cpu) {
  mark_host_call(node, reason, cpu, source.versions().producer(), /*is_session=*/false);
  if (ops::is_host_call(node))
    source.FindNodeId(static_cast<const tf::Node*>(node.origin)->id())->AddAttr(kPreferredKernel, reason);
}

}  // namespace xlalite::plugin
