#include "ops/control/totals.h"

#include <algorithm>
#include <functional>
#include <set>

#include "ops/core/table.h"

namespace xlalite::ops {
namespace {

// For each of several tensors, whether it is known to hold no -0.
using Totals = std::vector<bool>;

struct Surroundings {
  bool may_check;
  bool is_in_loop = false;
};

Totals totals_of(graph::Graph& function, const Totals& arguments, Surroundings around);

bool is_sum(const graph::Node& node) { return node.op == "Add" || node.op == "AddV2" || node.op == "AddN"; }

bool is_view(const graph::Node& node) {
  const OpRule* rule = rule_for(node.op);
  return rule != nullptr && rule->work == Work::kView && node.op != "IdentityN" && !node.inputs.empty();
}

// Whether the body's result is a sum of its argument at the same place and of a few rows.
bool adds_rows(const graph::Graph& body, int result) {
  constexpr std::string_view kOpsOfRows[] = {"Pad", "ScatterNd", "StridedSliceGrad", "UnsortedSegmentSum"};
  bool has_argument = false;
  bool has_rows = false;
  std::set<int> seen;
  for (std::vector<int> open = {body[result].inputs.at(0).node}; !open.empty();) {
    const int id = open.back();
    open.pop_back();
    if (!seen.insert(id).second) continue;
    const graph::Node& node = body[id];
    has_argument |= node.op == "_Arg" && node.attribute<int64_t>("index") == body[result].attribute<int64_t>("index");
    has_rows |= std::ranges::count(kOpsOfRows, node.op) > 0;
    for (const graph::Port input : std::span(node.inputs).first(is_sum(node) ? node.inputs.size() : is_view(node)))
      open.push_back(input.node);
  }
  return has_argument && has_rows;
}

void keep_common(Totals& totals, const Totals& others) {
  for (size_t place = 0; place < totals.size(); ++place) totals[place] = totals[place] && others.at(place);
}

Totals totals_of_inner(std::shared_ptr<const graph::Graph>& function, const Totals& arguments, Surroundings around) {
  graph::Graph marked = *function;
  Totals results = totals_of(marked, arguments, around);
  function = std::make_shared<const graph::Graph>(std::move(marked));
  return results;
}

Totals totals_of_loop(graph::Node& loop, Totals carried, bool may_check) {
  Dims checked;
  for (int64_t place = 0; const int result : border_of(*loop.functions[1], "_Retval")) {
    if (may_check && !carried.at(place) && adds_rows(*loop.functions[1], result)) checked.push_back(place);
    ++place;
  }
  for (const int64_t place : checked) carried[place] = true;
  loop.attributes.erase(kCheckedTotals);
  if (!checked.empty()) loop.attributes[kCheckedTotals] = checked;
  for (Totals before; before != carried;) {
    before = carried;
    keep_common(carried, totals_of_inner(loop.functions[1], before, {may_check, true}));
  }
  return carried;
}

bool is_all_zeros(const graph::Node& node) {
  const auto value = node.attributes.find("value");
  const Literal* literal = value == node.attributes.end() ? nullptr : std::get_if<Literal>(&value->second);
  return node.op == "ZerosLike" || (literal != nullptr && std::ranges::none_of(literal->bytes(), std::identity()));
}

Totals totals_of_node(graph::Node& node, const Totals& inputs, Surroundings around) {
  if (node.op.ends_with("While") && node.functions.size() == 2) return totals_of_loop(node, inputs, around.may_check);
  Totals outputs(node.outputs.size(), !node.functions.empty() || is_all_zeros(node));
  for (std::shared_ptr<const graph::Graph>& function : node.functions) {
    const Totals arguments(inputs.begin() + (node.op.ends_with("Call") ? 0 : 1), inputs.end());
    keep_common(outputs, totals_of_inner(function, arguments, around));
  }
  if (is_sum(node)) {
    const auto total = std::ranges::find(inputs, true);
    outputs[0] = total != inputs.end();
    node.attributes.erase(kTotalInput);
    if (outputs[0] && around.is_in_loop) node.attributes[kTotalInput] = int64_t{total - inputs.begin()};
  }
  if (node.op == "IdentityN") return inputs;
  if (node.op == "Fill") outputs[0] = inputs[1];
  if (node.op == "BroadcastTo" || is_view(node)) outputs.assign(outputs.size(), inputs[0]);
  return outputs;
}

// Returns those of its results.
Totals totals_of(graph::Graph& function, const Totals& arguments, Surroundings around) {
  std::vector<Totals> totals(function.size());
  const auto is_total = [&](graph::Port port) {
    const bool is_known = port.index < std::ssize(totals[port.node]) && totals[port.node][port.index];
    return is_known || is_integer(function[port].type);
  };
  for (int id = 0; graph::Node & node : function.nodes) {
    Totals inputs;
    for (const graph::Port input : node.inputs) inputs.push_back(is_total(input));
    const bool is_passed = node.op == "_Arg" && !arguments.empty();
    totals[id++] =
        is_passed ? Totals{arguments.at(node.attribute<int64_t>("index"))} : totals_of_node(node, inputs, around);
  }
  Totals results;
  for (const int id : border_of(function, "_Retval")) results.push_back(is_total(function[id].inputs.at(0)));
  return results;
}

}  // namespace

void mark_totals(graph::Graph& function, bool may_check) { totals_of(function, {}, {may_check}); }

}  // namespace xlalite::ops
