#include "bridge/candidates.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "bridge/collectives.h"
#include "bridge/frames.h"
#include "bridge/gain.h"
#include "bridge/gpu_policy.h"
#include "bridge/overwrites.h"
#include "bridge/readiness.h"
#include "bridge/variables.h"
#include "ops/core/effects.h"
#include "ops/core/table.h"

namespace xlalite::bridge {
namespace {

using graph::Node;

constexpr const char* kOnOverwrittenMemory = "an op may write to a tensor here that other ops read";

std::set<std::string_view> ops_named(const flags::Names& names, std::string_view flag) {
  std::set<std::string_view> ops;
  for (const std::string& name : names) {
    std::vector<std::string_view> spellings;
    int categories = 0;
    for (const ops::CategoryName& category : ops::category_names()) {
      spellings.push_back(category.name);
      if (lower_case(category.name) == lower_case(name)) categories = category.categories;
    }
    bool is_known = categories != 0;
    for (const ops::OpRule* rule : ops::all_rules()) {
      spellings.push_back(rule->name);
      if ((rule->categories & categories) == 0 && lower_case(rule->name) != lower_case(name)) continue;
      ops.insert(rule->name);
      is_known = true;
    }
    if (!is_known) {
      throw InvalidInput("{}: '{}' is neither a category nor a supported op; did you mean '{}'?", flag, name,
                         nearest_spelling(name, spellings));
    }
  }
  return ops;
}

bool is_on_cpu(const Node& node) { return node.device.empty() || node.device.find("device:CPU:") != std::string::npos; }

bool is_element_wise(const ops::OpRule& rule) {
  return (rule.categories & ops::kPointwise) != 0 && !rule.name.ends_with("Transpose");
}

std::string general_reason(const Node& node) {
  if (node.attribute<bool>("_XlaMustCompile", false)) return "jit_compile=True asked for XLA";
  if (is_lowered_control(node)) return "it is part of a loop or a branch that TensorFlow runs";
  if (node.op.ends_with("PartitionedCall") && node.functions.empty()) return "it calls a function that is not inlined";
  if (is_collective(node) && !is_marked(node)) return "it is a collective outside jit_scope";
  if (node.attributes.contains("_scoped_allocator") || node.attributes.contains("_forward_from"))
    return "Grappler has chosen the memory of its result, for a collective";
  if (!is_on_cpu(node) && !graph::is_gpu(node.device)) return text("it runs on {}", node.device);
  return node.attribute<bool>("_XlaCompile", true) ? "" : "jit_scope(compile_ops=False) excludes it";
}

bool can_be_dumped(const graph::Graph& graph, const Node& node) {
  const auto is_opaque_tensor = [&](graph::Port input) {
    return graph[input].kind == graph::ValueType::Kind::kTensor && graph[input].type == DType::kOpaque;
  };
  return !ops::has_complex_values(graph, node) && std::ranges::none_of(node.inputs, is_opaque_tensor);
}

// What holds for a node wherever it stands.
class Policy {
 public:
  Policy(const flags::Flags& flags, int level, bool is_exported = false)
      : flags_(flags), level_(level), is_exported_(is_exported), allowed_(allowed_ops(flags)) {}

  std::string reason_against(const graph::Graph& graph, int id) const {
    const Node& node = graph[id];
    if (std::string reason = general_reason(node); !reason.empty()) return reason;
    if (std::string reason = ops::refusal_of(graph, id); !reason.empty()) return reason;
    if (ops::is_host_call(node)) return allows_host_call(node) ? "" : node.attribute<std::string>(ops::kHostReason);
    if (node.attributes.contains(ops::kStoredType) && !allows_host_call(node))
      return "a quantised tensor needs host calls";
    if (!flags_.dump_directory.empty() && !can_be_dumped(graph, node)) return "a dump holds only real numbers";
    if (std::string reason = graph::is_gpu(node.device) ? reason_on_gpu(graph, id) : ""; !reason.empty()) return reason;
    if (!allowed_.contains(node.op)) return "tf_xla_ops_to_cluster or tf_xla_cluster_exclude_ops leaves it out";
    if (level_ > 0 && flags_.fusion_only && !is_element_wise(*ops::rule_of(node)))
      return "tf_xla_fusion_only leaves it out";
    return node.functions.empty() ? "" : reason_inside(node);
  }

 private:
  // TensorFlow overlaps the work on files with other ops, and with other iterations.
  bool allows_host_call(const Node& node) const {
    const bool is_on_files = ops::effects_of(node.op).has_any(ops::kWorksOnFiles);
    return allows_host_calls(flags_) && is_on_cpu(node) && (level_ == 2 || !is_on_files);
  }

  std::string reason_on_gpu(const graph::Graph& graph, int id) const {
    if (!flags_.gpu) return text("it runs on {}, and xlalite_gpu is not set", graph[id].device);
    if (flags_.print_cluster_outputs || flags_.check_cluster_input_numerics || flags_.check_cluster_output_numerics ||
        !flags_.dump_directory.empty())
      return "a flag asks for the values at a cluster's border, and those would be on the GPU";
    return gpu_refusal_of(graph, sizes_.try_emplace(&graph, graph).first->second, id);
  }

  std::string reason_inside(const Node& node) const {
    const std::vector<bool> invariants =
        is_loop(node) ? invariants_of(*node.functions[1]) : std::vector<bool>(node.outputs.size());
    for (size_t place = 0; place < node.outputs.size(); ++place) {
      if (node.outputs[place].kind == graph::ValueType::Kind::kHandle && !invariants.at(place))
        return "it chooses between variables";
    }
    if (is_loop(node) && !is_exported_ && polls_a_variable(node))
      return "it may wait for another thread to change a variable";
    for (const auto& function : node.functions) {
      const std::vector<bool> runs = nodes_that_run(*function);
      for (int id = 0; id < function->size(); ++id) {
        const Node& inner = (*function)[id];
        if (!runs[id] || (!is_counted(inner) && (inner.op != "Const" || is_copied(inner)))) continue;
        if (graph::is_gpu(inner.device)) return text("it holds {}, which runs on {}", inner.name, inner.device);
        if (is_collective(inner)) return text("it holds the collective {}", inner.name);
        const std::string reason = inner.op == "Const" && !ops::is_host_call(inner) ? "it is too large, or no number"
                                                                                    : reason_against(*function, id);
        if (!reason.empty()) return text("it holds {} ({}), where {}", inner.name, inner.op, reason);
      }
      if (may_wait_side_by_side(*function)) return "it holds two ops that may wait for each other";
      if (std::ranges::count(nodes_on_overwritten_memory(*function), true) > 0) return kOnOverwrittenMemory;
    }
    return "";
  }

  const flags::Flags& flags_;
  int level_;
  bool is_exported_;
  std::set<std::string_view> allowed_;
  mutable std::map<const graph::Graph*, SizeFlow> sizes_;  // Only graphs for a GPU need one.
};

// A list is converted as a whole at a cluster's border. That pays beside a loop, and never in each iteration of one.
class Lists {
 public:
  explicit Lists(const graph::Graph& graph) : graph_(graph), parent_(graph.size()) {
    std::iota(parent_.begin(), parent_.end(), 0);
    for (int id = 0; id < graph.size(); ++id) {
      for (const graph::Port input : graph[id].inputs) {
        if (graph[input].kind == graph::ValueType::Kind::kVariant) parent_[root(id)] = root(input.node);
      }
    }
    for (int id = 0; id < graph.size(); ++id) {
      const ops::OpRule* rule = ops::rule_of(graph[id]);
      if (is_lowered_control(graph[id])) in_lowered_control_.insert(root(id));
      if (!graph[id].functions.empty()) beside_control_.insert(root(id));
      if (rule != nullptr && rule->work == ops::Work::kControlFlow && !ops::is_host_call(graph[id]))
        of_lists_.insert(root(id));
    }
  }

  std::string reason_against(int id, int level) {
    const Node& node = graph_[id];
    if (!ops::runs_as_step(node) || !node.functions.empty() || ops::is_host_call(node)) return "";
    if (node.outputs.at(0).kind == graph::ValueType::Kind::kHandle)
      return graph_[node.inputs.at(0).node].functions.empty() ? "it passes a handle on" : "";
    if (in_lowered_control_.contains(root(id))) return "its list belongs to a loop or a branch that TensorFlow runs";
    return (level == 2 ? of_lists_ : beside_control_).contains(root(id)) ? "" : std::string(kListOfNoLoop);
  }

 private:
  int root(int id) {
    while (parent_[id] != id) id = parent_[id] = parent_[parent_[id]];
    return id;
  }

  const graph::Graph& graph_;
  std::vector<int> parent_;
  std::set<int> in_lowered_control_;
  std::set<int> beside_control_;
  std::set<int> of_lists_;
};

}  // namespace

void leave_out_needless_host_calls(const graph::Graph& graph, int level, std::vector<std::string>& reasons) {
  const auto is_variant = [](const graph::ValueType& value) { return value.kind == graph::ValueType::Kind::kVariant; };
  const auto is_kernel = [&](int id) {
    return level == 1 ? runs_tensorflows_kernel(graph, id) : ops::is_host_call(graph[id]);
  };
  std::vector<bool> may_pass(graph.size());
  std::vector<bool> follows(graph.size());
  std::vector<bool> precedes(graph.size());
  for (int id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    may_pass[id] = reasons[id].empty() && ops::host_kernel_of(node) != ops::HostKernel::kUnlocked &&
                   (!ops::is_host_call(node) ||
                    (std::ranges::none_of(node.outputs, is_variant) &&
                     std::ranges::none_of(node.inputs, [&](graph::Port input) { return is_variant(graph[input]); })));
    follows[id] = precedes[id] = may_pass[id] && !is_kernel(id) && is_counted(node);
    for (const graph::Port input : node.inputs) follows[id] = follows[id] || (may_pass[id] && follows[input.node]);
  }
  for (int id = graph.size() - 1; id >= 0; --id) {
    for (const graph::Port input : graph[id].inputs)
      precedes[input.node] = precedes[input.node] || (may_pass[input.node] && precedes[id]);
    if (reasons[id].empty() && is_kernel(id) && (!follows[id] || !precedes[id]))
      reasons[id] = graph[id].attribute<std::string>(ops::kHostReason, "TensorFlow's own kernel is faster");
  }
}

std::set<std::string_view> allowed_ops(const flags::Flags& flags) {
  std::set<std::string_view> ops = ops_named(flags.ops_to_cluster, "tf_xla_ops_to_cluster");
  if (flags.ops_to_cluster.empty()) {
    for (const ops::OpRule* rule : ops::all_rules()) ops.insert(rule->name);
  }
  for (const std::string_view op : ops_named(flags.cluster_exclude_ops, "tf_xla_cluster_exclude_ops")) ops.erase(op);
  return ops;
}

int level_for(const graph::Graph& graph, const flags::Flags& flags, int session_level) {
  std::set<std::string> gpus;
  for (const Node& node : graph.nodes) {
    if (graph::is_gpu(node.device)) gpus.insert(node.device);
  }
  const int level = gpus.size() == 1 ? flags.auto_jit.single_gpu : flags.auto_jit.general;
  return flags.cpu_global_jit || (flags.gpu && !gpus.empty()) ? std::max(level == 0 ? session_level : level, 0) : 0;
}

bool is_counted(const Node& node) {
  constexpr std::string_view kFree[] = {"Const", "Identity", "NoOp", "_Arg", "_Retval"};
  return std::ranges::find(kFree, node.op) == std::end(kFree);
}

std::vector<bool> nodes_that_run(const graph::Graph& graph) {
  std::vector<bool> runs(graph.size());
  std::vector<int> stack;
  for (int id = 0; id < graph.size(); ++id) {
    const auto is_reference = [&](graph::Port input) {
      return graph[input].kind == graph::ValueType::Kind::kReference;
    };
    const Node& node = graph[id];
    if (node.is_stateful || node.op == "_Retval" || std::ranges::any_of(node.inputs, is_reference)) stack.push_back(id);
  }
  while (!stack.empty()) {
    const int id = stack.back();
    stack.pop_back();
    if (runs[id]) continue;
    runs[id] = true;
    std::ranges::copy(predecessors(graph[id]), std::back_inserter(stack));
  }
  return runs;
}

int64_t size_of(const Node& node) {
  int64_t size = is_counted(node) ? 1 : 0;
  for (const auto& function : node.functions) {
    for (const Node& inner : function->nodes) size += size_of(inner);
  }
  return size;
}

std::vector<int> whole_control_ops(const graph::Graph& graph, const flags::Flags& flags, int level, bool is_exported) {
  std::vector<int> ids;
  // Fuel is for finding one op, which may be in a loop.
  if (flags.clustering_fuel != INT64_MAX || flags.compile_on_demand) return ids;
  const Policy policy(flags, level, is_exported);
  for (int id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.functions.empty() || (level == 0 && !is_marked(node)) || size_of(node) > flags.max_cluster_size) continue;
    if ((!is_loop(node) || size_of(node) >= flags.min_cluster_size) && policy.reason_against(graph, id).empty())
      ids.push_back(id);
  }
  return ids;
}

bool is_lowered_control(const Node& node) {
  constexpr std::string_view kOps[] = {"Switch", "Merge", "Enter", "Exit", "NextIteration", "LoopCond", "_SwitchN"};
  return std::ranges::any_of(kOps, [&](std::string_view op) { return is_op(node, op); });
}

bool is_marked(const Node& node) { return node.attribute<bool>("_XlaCompile", false); }
bool is_copied(const Node& node) { return node.op == "Const" && node.attributes.contains("value"); }

std::vector<int> dependencies(const graph::Graph& graph, int id) {
  std::vector<int> ids = graph[id].control_inputs;
  for (const graph::Port input : graph[id].inputs) {
    const graph::Node& from = graph[input.node];
    if (is_copied(from)) {
      ids.insert(ids.end(), from.control_inputs.begin(), from.control_inputs.end());
    } else if (input.node != back_edge_of(graph, id)) {
      ids.push_back(input.node);
    }
  }
  return ids;
}

std::vector<std::string> refusals(const graph::Graph& graph, const flags::Flags& flags, int level,
                                  std::atomic<int64_t>& fuel_spent) {
  const Policy policy(flags, level);
  Lists lists(graph);
  const std::vector<bool> runs = nodes_that_run(graph);
  const std::vector<bool> is_overwritten = nodes_on_overwritten_memory(graph);
  const bool has_references = std::ranges::any_of(graph.nodes, [](const Node& node) {
    return !node.outputs.empty() && node.outputs[0].kind == graph::ValueType::Kind::kReference;
  });

  const auto reason_for = [&](int id) -> std::string {
    const Node& node = graph[id];
    if (!runs[id]) return std::string(kUnused);
    if (node.op == "Const") return "it is a constant";
    if (std::string reason = policy.reason_against(graph, id); !reason.empty()) return reason;
    if (std::string reason = lists.reason_against(id, level); !reason.empty()) return reason;
    if (is_overwritten[id]) return kOnOverwrittenMemory;
    if (node.op == "Snapshot" && has_references) return "it copies what a reference variable may overwrite";
    const bool is_on = level > 0 && (flags.cpu_global_jit || graph::is_gpu(node.device));
    if (!is_on && !is_marked(node) && !flags.compile_on_demand) return "auto-clustering is off";
    const bool needs_fuel = is_counted(node) && !ops::is_host_call(node) && flags.clustering_fuel != INT64_MAX;
    return needs_fuel && fuel_spent++ >= flags.clustering_fuel ? "tf_xla_clustering_fuel is spent" : "";
  };
  std::vector<std::string> reasons(graph.size());
  for (int id = 0; id < graph.size(); ++id) reasons[id] = reason_for(id);
  return reasons;
}

}  // namespace xlalite::bridge
