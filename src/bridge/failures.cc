#include "bridge/failures.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <ranges>
#include <span>

#include "bridge/candidates.h"
#include "bridge/frames.h"
#include "bridge/loops_last.h"
#include "ops/core/effects.h"
#include "ops/core/table.h"

namespace xlalite::bridge {
namespace {

constexpr size_t kBitsOfMask = 64;

bool takes_a_size_from_data(const graph::Node& node, const ops::OpRule& rule, const SizeFlow& sizes) {
  for (int place = 0; place < std::ssize(node.inputs); ++place) {
    const size_t count = node.inputs.size();
    const bool is_size = rule.sizes.contains(place, count) || rule.constants.contains(place, count);
    if (is_size && !sizes.follows_from_shapes(node.inputs[place].node)) return true;
  }
  return false;
}

Risk risk_of(const graph::Graph& graph, const SizeFlow& sizes, int id) {
  const graph::Node& node = graph[id];
  if (!node.functions.empty()) {
    Risk risk = Risk::kNone;
    for (const auto& function : node.functions) {
      for (const Risk inner : risks_of(*function, SizeFlow(*function))) risk = std::max(risk, inner);
    }
    return risk;
  }
  if (!is_counted(node) || is_lowered_control(node)) return Risk::kNone;
  const ops::OpRule* rule = ops::rule_for(node.op);
  const bool is_pointwise = rule != nullptr && (rule->categories & ops::kPointwise) != 0;
  // Only of integers can a quotient or a power be an error.
  const bool is_float_arithmetic =
      is_pointwise && node.inputs.size() == 2 && !node.outputs.empty() && is_float(part_type(node.outputs[0].type));
  const bool rejects_values = ops::effects_of(node.op).has_any(ops::kRejectsValues) && !is_float_arithmetic;
  if (sizes.follows_from_shapes(id)) return rejects_values ? Risk::kShapes : Risk::kNone;
  if (rejects_values || (rule != nullptr && takes_a_size_from_data(node, *rule, sizes))) return Risk::kValues;
  if (is_pointwise && node.inputs.size() == 1) return Risk::kNone;
  // Known shapes were checked as the graph was built.
  const auto is_open = [&](graph::Port input) { return !element_count(graph[input]); };
  return std::ranges::any_of(node.inputs, is_open) ? Risk::kShapes : Risk::kNone;
}

Stake stake_of(const graph::Node& node) {
  Stake stake = Stake::kNone;
  for (const auto& function : node.functions) {
    for (const graph::Node& inner : function->nodes) stake = std::max(stake, stake_of(inner));
  }
  if (!node.functions.empty()) return stake;
  const ops::Effects effects = ops::effects_of(node.op);
  // TensorFlow itself drops an op that is not stateful if nothing reads its result.
  if (effects.has_any(ops::kIsObserved) && node.is_stateful) return Stake::kAnyFailure;
  const auto is_set = [&](const char* key) {
    const auto found = node.attributes.find(key);
    return found != node.attributes.end() && found->second != graph::Attribute(int64_t{0});
  };
  const bool has_a_stream = effects.has_any(ops::kKeepsState) && (is_set("seed") || is_set("seed2"));
  return has_a_stream || effects.has_any(ops::kWritesVariables | ops::kIsObserved) ? Stake::kBadValues : Stake::kNone;
}

// The graph with each cluster as one node, which has the id of its first member.
struct Contraction {
  Contraction(const std::vector<std::vector<int>>& sources, const std::vector<std::vector<int>>& clusters)
      : group_of(sources.size()), users(sources.size()) {
    std::iota(group_of.begin(), group_of.end(), 0);
    for (const std::vector<int>& members : clusters) {
      for (const int id : members) group_of[id] = members[0];
    }
    for (size_t id = 0; id < sources.size(); ++id) {
      for (const int from : sources[id]) {
        if (group_of[from] != group_of[id]) users[group_of[from]].push_back(group_of[id]);
      }
    }
    order = graph::topological_order(users);
  }

  // For each group, the bits of all the others that wait for it.
  std::vector<uint64_t> behind(const std::vector<uint64_t>& own) const {
    std::vector<uint64_t> masks(own.size());
    for (const int group : order | std::views::reverse) {
      for (const int user : users[group]) masks[group] |= masks[user] | own[user];
    }
    return masks;
  }

  std::vector<int> group_of;
  std::vector<std::vector<int>> users;
  std::vector<int> order;
};

}  // namespace

std::vector<Risk> risks_of(const graph::Graph& graph, const SizeFlow& sizes) {
  std::vector<Risk> risks(graph.size());
  for (int id = 0; id < graph.size(); ++id) risks[id] = risk_of(graph, sizes, id);
  return risks;
}

std::vector<Stake> stakes_of(const graph::Graph& graph) {
  std::vector<Stake> stakes;
  std::vector<bool> follows_data(graph.size());
  for (int id = 0; id < graph.size(); ++id) {
    const graph::Node& node = graph[id];
    const auto is_data = [](const graph::ValueType& value) { return value.kind != graph::ValueType::Kind::kHandle; };
    follows_data[id] = (ops::rule_for(node.op) == nullptr && std::ranges::any_of(node.outputs, is_data)) ||
                       std::ranges::any_of(predecessors(node), [&](int from) { return bool{follows_data[from]}; });
    const Stake own = stake_of(node);
    stakes.push_back(own == Stake::kNone || follows_data[id] ? own : Stake::kAnyFailure);
  }
  return stakes;
}

FailureLabels::FailureLabels(const graph::Graph& graph, const SizeFlow& sizes) : labels_(graph.size()) {
  const std::vector<Stake> stakes = stakes_of(graph);
  for (const graph::Node& node : graph.nodes) may_never_end_.push_back(may_never_end(graph, node));
  const bool has_an_open_loop = std::ranges::count(may_never_end_, true) > 0;
  if (!has_an_open_loop && std::ranges::count(stakes, Stake::kNone) == graph.size()) return;
  risks_ = risks_of(graph, sizes);
  for (int id = 0; id < graph.size(); ++id) {
    if (stakes[id] != Stake::kNone || (has_an_open_loop && risks_[id] == Risk::kValues))
      effects_.emplace_back(id, stakes[id]);
  }
  sources_ = sources_of(graph, Frames(graph));
  users_first_ = graph::topological_order(sources_);
  labels_.resize(sources_.size());
  risks_.resize(sources_.size());
  may_never_end_.resize(sources_.size());
}

void FailureLabels::spread_backwards(std::vector<Mask>& masks) const {
  for (const int id : users_first_) {
    for (const int from : sources_[id]) masks[from] |= masks[id];
  }
}

bool FailureLabels::part(const std::vector<std::vector<int>>& clusters) {
  if (effects_.empty() || clusters.empty()) return false;
  const Contraction contraction(sources_, clusters);
  // Effects that the same ops would stop get one label. So the updates of all layers can stay together.
  std::map<std::vector<int>, std::vector<int>> by_threats;
  for (size_t first = 0; first < effects_.size(); first += kBitsOfMask) {
    const auto batch = std::span(effects_).subspan(first, std::min(kBitsOfMask, effects_.size() - first));
    std::vector<Mask> needed_by(labels_.size());
    std::vector<Mask> of_group(labels_.size());
    std::map<Risk, Mask> threatened_by;
    Mask cancels_loops = 0;
    for (size_t place = 0; const auto& [id, stake] : batch) {
      const Mask bit = Mask{1} << place++;
      needed_by[id] |= bit;
      of_group[contraction.group_of[id]] |= bit;
      cancels_loops |= risks_[id] == Risk::kValues ? bit : 0;
      for (const Risk risk : {Risk::kShapes, Risk::kValues}) threatened_by[risk] |= threatens(risk, stake) ? bit : 0;
    }
    spread_backwards(needed_by);
    const std::vector<Mask> waiting = contraction.behind(of_group);
    std::vector<std::vector<int>> threats(batch.size());
    for (int id = 0; id < std::ssize(labels_); ++id) {
      const Mask threatened = threatened_by[risks_[id]] | (may_never_end_[id] ? cancels_loops : 0);
      for (Mask lost = waiting[contraction.group_of[id]] & ~needed_by[id] & threatened; lost != 0; lost &= lost - 1)
        threats[std::countr_zero(lost)].push_back(id);
    }
    for (size_t place = 0; place < batch.size(); ++place) {
      if (!threats[place].empty()) by_threats[std::move(threats[place])].push_back(batch[place].first);
    }
  }

  for (auto next = by_threats.begin(); next != by_threats.end();) {
    std::vector<Mask> needed_by(labels_.size());
    for (size_t place = 0; place < kBitsOfMask && next != by_threats.end(); ++place, ++next) {
      for (const int id : next->second) needed_by[id] |= Mask{1} << place;
    }
    spread_backwards(needed_by);
    for (size_t id = 0; id < labels_.size(); ++id) labels_[id] = Hash::of(labels_[id], needed_by[id]);
  }
  return !by_threats.empty();
}

std::vector<int> phases_of(const graph::Graph& graph, const std::vector<Risk>& risks,
                           const std::vector<Stake>& stakes) {
  // The most ops on one path to a node that may fail by a value, and that may fail at all.
  std::vector<std::pair<int, int>> chains(graph.size());
  std::vector<int> effects;
  for (int id = 0; id < graph.size(); ++id) {
    auto& [by_values, at_all] = chains[id];
    for (const int from : predecessors(graph[id])) {
      by_values = std::max(by_values, chains[from].first);
      at_all = std::max(at_all, chains[from].second);
    }
    by_values += risks[id] == Risk::kValues ? 1 : 0;
    at_all += risks[id] != Risk::kNone ? 1 : 0;
    if (stakes[id] != Stake::kNone) effects.push_back(id);
  }
  std::ranges::stable_sort(effects, {}, [&](int id) { return chains[id]; });
  std::vector<int> phases(graph.size(), static_cast<int>(effects.size()));
  for (int phase = 0; const int id : effects) phases[id] = phase++;
  for (int id = graph.size() - 1; id >= 0; --id) {
    for (const int from : predecessors(graph[id])) phases[from] = std::min(phases[from], phases[id]);
  }
  return phases;
}

}  // namespace xlalite::bridge
