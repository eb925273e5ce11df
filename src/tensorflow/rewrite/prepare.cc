#include <algorithm>
#include <map>
#include <set>

#include "bridge/candidates.h"
#include "ops/core/effects.h"
#include "ops/core/table.h"
#include "tensorflow/control.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/graph/algorithm.h"
#include "tensorflow/rewrite/passes.h"

namespace xlalite::plugin {
namespace {

constexpr const char* kLowers = "_lower_using_switch_merge";

// By the name of the function, which is empty for the main graph.
using NodeNames = std::map<std::string, std::set<std::string>>;

// The named nodes swap the attribute `key` for `other_key`.
void swap_marks(tf::Graph& graph, tf::FunctionLibraryDefinition& library, const NodeNames& nodes, const char* key,
                const char* other_key) {
  for (const auto& [function, names] : nodes) {
    if (names.empty()) continue;
    if (function.empty()) {
      for (tf::Node* node : graph.op_nodes()) {
        if (!names.contains(node->name())) continue;
        node->ClearAttr(key);
        node->AddAttr(other_key, true);
      }
      continue;
    }
    tf::FunctionDef edited = *library.Find(function);
    for (tf::NodeDef& node : *edited.mutable_node_def()) {
      if (!names.contains(node.name())) continue;
      node.mutable_attr()->erase(key);
      tf::AddNodeAttr(other_key, true, &node);
    }
    replace_function(library, edited);
  }
}

void add_marked_inside(const tf::NodeDef& node, const tf::FunctionLibraryDefinition& library, const char* key,
                       NodeNames& marked) {
  for_each_inner_function(node, library, [&](const tf::FunctionDef& function) {
    for (const tf::NodeDef& inner : function.node_def()) {
      if (has_mark(inner, key)) marked[function.signature().name()].insert(inner.name());
    }
  });
}

bool writes_a_variable(const tf::NodeDef& node) {
  const ops::OpRule* rule = ops::rule_for(node.op());
  return rule != nullptr && rule->writes;
}

// Whether it matters that the op runs, if nothing reads its result.
bool has_an_effect(const tf::NodeDef& node) {
  const tf::OpDef* op = nullptr;
  if (!functions_of(node).empty() || !tf::OpRegistry::Global()->LookUpOpDef(node.op(), &op).ok()) return false;
  const ops::Effects effects = ops::effects_of(node.op());
  return op->is_stateful() && (effects.has_any(ops::kIsObserved | ops::kWritesVariables) || node.op() == "Assert");
}

// The nodes beside which the attribute `_class` asks to place this one.
std::vector<std::string> colocated_with(const tf::NodeDef& node) {
  constexpr std::string_view kPrefix = "loc:@";
  std::vector<std::string> names;
  const auto found = node.attr().find("_class");
  if (found == node.attr().end()) return names;
  for (const std::string& entry : found->second.list().s()) {
    if (entry.starts_with(kPrefix)) names.push_back(entry.substr(kPrefix.size()));
  }
  return names;
}

bool is_colocated_with_outer_nodes(const tf::FunctionDef& function) {
  std::set<std::string> names;
  for (const tf::NodeDef& node : function.node_def())
    std::ranges::copy(colocated_with(node), std::inserter(names, names.end()));
  for (const tf::NodeDef& node : function.node_def()) names.erase(node.name());
  return !names.empty();
}

// Whether a call of the function runs all its effects, whichever results are used. It does unless it was built in a
// graph with no automatic control dependencies, as a session's is.
bool always_runs_its_effects(const tf::FunctionDef& function, const tf::FunctionLibraryDefinition& library) {
  std::map<std::string_view, const tf::NodeDef*> optional;
  for (const tf::NodeDef& node : function.node_def()) optional[node.name()] = &node;
  std::vector<std::string_view> wanted;
  for (const auto& [output, node] : function.control_ret()) wanted.emplace_back(node);
  while (!wanted.empty()) {
    std::string_view name = wanted.back();
    wanted.pop_back();
    if (name.starts_with('^')) name.remove_prefix(1);
    if (const auto found = optional.extract(name.substr(0, name.find(':'))))
      wanted.insert(wanted.end(), found.mapped()->input().begin(), found.mapped()->input().end());
  }
  bool may_skip_one = false;
  for (const auto& [name, node] : optional) {
    may_skip_one |= has_an_effect(*node);
    for_each_inner_function(*node, library, [&](const tf::FunctionDef& inner) {
      may_skip_one |= std::ranges::any_of(inner.node_def(), has_an_effect);
    });
  }
  return !may_skip_one;
}

// What is known of a tensor before placement.
struct Origin {
  std::string device = {};         // For a handle, the CPU of its variable. Empty if that is unknown or not ours.
  bool is_carried_list = false;    // A loop that TensorFlow runs passes it from one iteration to the next.
  bool follows_an_effect = false;  // In a session, where a run may ask for that write by itself.
  auto operator<=>(const Origin&) const = default;
};

// Walks down from the main graph, as TensorFlow will when it inlines calls and takes control ops apart.
class Chooser {
 public:
  Chooser(const tf::FunctionLibraryDefinition& library, const Surroundings& surroundings)
      : library_(library), surroundings_(surroundings) {}

  NodeNames run(const tf::Graph& graph) {
    has_several_devices_ =
        surroundings_.devices.has_several_cpus() || !surroundings_.devices.stays_on_cpus(graph, library_);
    visit({}, graph, 0);
    // A function may have several callers.
    for (const auto& [function, names] : taken_apart_)
      std::erase_if(kept_[function], [&](const std::string& name) { return names.contains(name); });
    return std::move(kept_);
  }

 private:
  struct Call {
    std::string function = {};
    std::string device = {};
    std::vector<Origin> arguments = {};
    auto operator<=>(const Call&) const = default;
  };
  using Origins = std::vector<std::vector<Origin>>;  // By node and output.

  bool leads_to_a_choice(const tf::NodeDef& node) {
    const auto holds = [&](const tf::NameAttrList* function) { return holds_a_choice(function->name()); };
    return has_mark(node, kLowers) || std::ranges::any_of(functions_of(node), holds);
  }

  bool holds_a_choice(const std::string& name) {
    const auto [entry, is_new] = holds_a_choice_.try_emplace(name);
    const tf::FunctionDef* function = is_new ? library_.Find(name) : nullptr;
    if (function != nullptr && function->signature().attr_size() == 0)
      entry->second = std::ranges::any_of(function->node_def(), std::bind_front(&Chooser::leads_to_a_choice, this));
    return entry->second;
  }

  void visit(const Call& call, const tf::Graph& graph, int depth) {
    const auto any_node = [&](const auto& holds) {
      return std::any_of(graph.op_nodes().begin(), graph.op_nodes().end(),
                         [&](const tf::Node* node) { return holds(node->def()); });
    };
    if (!any_node(std::bind_front(&Chooser::leads_to_a_choice, this))) return;
    const bool has_choices = any_node([](const tf::NodeDef& node) { return has_mark(node, kLowers); });
    const std::set<std::string> compilable = has_choices ? compilable_in(graph) : std::set<std::string>();

    std::set<std::string> colocated;
    for (const tf::Node* node : graph.op_nodes()) {
      for (const std::string& other : colocated_with(node->def())) colocated.insert({node->name(), other});
    }

    std::vector<tf::Node*> order;
    tf::GetReversePostOrder(graph, &order);
    Origins origins(graph.num_node_ids());
    for (const tf::Node* node : order) {
      const std::string device = inherited_request(request_of(*node), call.device);
      const std::vector<Origin> inputs = inputs_of(*node, origins);
      origins[node->id()] = node->IsArg() && !call.function.empty() ? std::vector{argument_of(call, *node)}
                                                                    : outputs_of(*node, device, inputs, origins);
      if (!node->IsOp() || !leads_to_a_choice(node->def())) continue;
      if (has_mark(node->def(), kLowers) && compilable.contains(node->name()) && may_stay_whole(*node, inputs) &&
          has_one_device(*node, device, inputs, colocated.contains(node->name()))) {
        kept_[call.function].insert(node->name());
        add_marked_inside(node->def(), library_, kLowers, kept_);  // Grappler would take the inner ones apart.
      } else {
        taken_apart_[call.function].insert(node->name());
        visit_functions(*node, device, inputs, depth);
      }
    }
  }

  void visit_functions(const tf::Node& node, const std::string& device, const std::vector<Origin>& inputs, int depth) {
    constexpr int kMostDepth = 64;  // Of calls. Below it, all is taken apart.
    Call call{.device = device, .arguments = {inputs.begin() + first_passed_input(node), inputs.end()}};
    for (int place = 0; place < node.num_inputs() && node.IsWhileNode(); ++place)
      call.arguments[place].is_carried_list = node.input_type(place) == tf::DT_VARIANT;
    for (const tf::NameAttrList* function : functions_of(node.def())) {
      call.function = function->name();
      if (depth < kMostDepth && holds_a_choice(call.function) && visited_.insert(call).second)
        visit(call, *body_of(call.function, library_)->graph, depth + 1);
    }
  }

  std::set<std::string> compilable_in(const tf::Graph& graph) const {
    const graph::Graph imported = import_graph(
        graph, library_, {.cpu = surroundings_.devices.first_cpu(), .is_session = surroundings_.is_session});
    std::set<std::string> names;
    for (const int id :
         bridge::whole_control_ops(imported, surroundings_.flags, surroundings_.level, surroundings_.is_exported))
      names.insert(imported[id].name);
    return names;
  }

  static Origin argument_of(const Call& call, const tf::Node& argument) {
    return call.arguments.at(argument.attrs().Find("index")->i());
  }

  static std::vector<Origin> inputs_of(const tf::Node& node, const Origins& origins) {
    std::vector<Origin> inputs(node.num_inputs());
    for (const tf::Edge* edge : node.in_edges()) {
      const std::vector<Origin>& source = origins[edge->src()->id()];
      if (!edge->IsControlEdge() && !source.empty()) inputs.at(edge->dst_input()) = source.at(edge->src_output());
    }
    return inputs;
  }

  // The last one is for control edges.
  std::vector<Origin> outputs_of(const tf::Node& node, const std::string& device, const std::vector<Origin>& inputs,
                                 const Origins& origins) const {
    const bool changes_a_reference =
        node.num_inputs() > 1 && node.num_outputs() == 1 && tf::IsRefType(node.output_type(0)) && !node.IsControlFlow();
    const auto only_waits = [](const tf::Edge* edge) { return edge->IsControlEdge() && edge->dst()->IsOp(); };
    const bool does_work = node.IsOp() && !node.IsIdentity() && !node.IsConstant() && !node.IsControlFlow() &&
                           node.type_string() != "NoOp";
    const bool is_awaited = does_work && std::any_of(node.out_edges().begin(), node.out_edges().end(), only_waits);
    bool follows_an_effect =
        surroundings_.is_session && (writes_a_variable(node.def()) || changes_a_reference || is_awaited);
    for (const tf::Node* source : node.in_nodes())
      follows_an_effect |= !origins[source->id()].empty() && origins[source->id()].back().follows_an_effect;

    const bool takes_a_list = node.IsEnter() || std::ranges::any_of(inputs, &Origin::is_carried_list);
    std::vector<Origin> outputs(node.num_outputs() + 1, {.follows_an_effect = follows_an_effect});
    for (int index = 0; index < node.num_outputs(); ++index) {
      if (node.output_type(index) == tf::DT_VARIANT) {
        const bool is_item =
            node.type_string() == "TensorListGetItem" || (node.type_string() == "TensorListPopBack" && index == 1);
        outputs[index].is_carried_list = takes_a_list && !is_item && !node.IsExit();
      } else if (node.output_type(index) != tf::DT_RESOURCE) {
        continue;
      } else if (node.IsWhileNode() || node.IsIdentity() || node.IsEnter() || node.IsSwitch()) {
        outputs[index].device = inputs.at(node.IsWhileNode() ? index : 0).device;
      } else if (inputs.empty()) {
        outputs[index].device = surroundings_.devices.local_cpu_for(device).value_or("");
      }
    }
    return outputs;
  }

  bool may_stay_whole(const tf::Node& node, const std::vector<Origin>& inputs) const {
    // A list is converted as a whole at a cluster's border, which in each iteration would take quadratic time.
    if (std::ranges::any_of(inputs, &Origin::is_carried_list)) return false;
    // The bridge cannot tell a write or an assertion that a session was asked for from one that only an unused input
    // needs. Grappler drops a control edge wherever a path through such an input repeats it.
    if (std::ranges::any_of(inputs, &Origin::follows_an_effect)) return false;

    bool may = true;
    for_each_inner_function(node.def(), library_, [&](const tf::FunctionDef& function) {
      may = may && always_runs_its_effects(function, library_);
    });
    return may;
  }

  // Whether the node, its variables and all ops in its functions would get the same CPU of this process. Only the
  // placer knows where a colocation leads.
  bool has_one_device(const tf::Node& node, const std::string& device, const std::vector<Origin>& inputs,
                      bool is_colocated) const {
    const Devices& devices = surroundings_.devices;
    const std::optional<std::string> home = devices.local_cpu_for(device);
    bool has_one = home && !(has_several_devices_ && is_colocated);
    for (int place = 0; place < node.num_inputs() && has_several_devices_; ++place)
      has_one = has_one && (node.input_type(place) != tf::DT_RESOURCE || inputs[place].device == home);
    const auto is_at_home = [&](const tf::NodeDef& inner) {
      if (inner.device().empty()) return true;
      const std::optional<std::string> own = devices.local_cpu_for(inherited_request(inner.device(), device));
      return own && (!has_several_devices_ || own == home);
    };
    for_each_inner_function(node.def(), library_, [&](const tf::FunctionDef& function) {
      has_one = has_one && std::ranges::all_of(function.node_def(), is_at_home) &&
                !(has_several_devices_ && is_colocated_with_outer_nodes(function));
    });
    return has_one;
  }

  const tf::FunctionLibraryDefinition& library_;
  const Surroundings& surroundings_;
  bool has_several_devices_ = false;  // That the graph's ops may get.
  std::map<std::string, bool> holds_a_choice_;
  std::set<Call> visited_;
  NodeNames kept_;
  NodeNames taken_apart_;
};

}  // namespace

void keep_control_whole(tf::Graph& graph, tf::FunctionLibraryDefinition& library, const Surroundings& surroundings) {
  swap_marks(graph, library, Chooser(library, surroundings).run(graph), kLowers, bridge::kKeptWhole);
}

void release_control(tf::Graph& graph, tf::FunctionLibraryDefinition& library) {
  NodeNames marked;
  for (const tf::Node* node : graph.op_nodes()) {
    if (has_mark(node->def(), bridge::kKeptWhole)) marked[""].insert(node->name());
    add_marked_inside(node->def(), library, bridge::kKeptWhole, marked);
  }
  swap_marks(graph, library, marked, bridge::kKeptWhole, kLowers);
}

}  // namespace xlalite::plugin
