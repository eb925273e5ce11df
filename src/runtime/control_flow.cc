#include "runtime/control_flow.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "bridge/variables.h"
#include "compiler/segments.h"

namespace xlalite::runtime {
namespace {

using graph::Graph;
using graph::Node;
using graph::Port;

// The first iteration may have shapes of its own, and the second shows which sizes change.
constexpr int64_t kRehearsedIterations = 3;

Graph with_weights(Graph function, const std::vector<bool>& weights) {
  for (size_t place = 0; const int id : border_of(function, "_Arg"))
    function.nodes[id].attributes["is_weight"] = bool{weights.at(place++)};
  return function;
}

// TensorFlow's graphs always pass; a dump may not.
void require_fitting_functions(const Node& node) {
  const bool is_loop = bridge::is_loop(node);
  bool fit = !is_loop || (node.functions.size() == 2 && node.inputs.size() == node.outputs.size());
  for (size_t place = 0; const auto& function : node.functions) {
    const size_t results = is_loop && place++ == 0 ? 1 : node.outputs.size();
    fit &= border_of(*function, "_Arg").size() + bridge::first_passed_input(node) == node.inputs.size() &&
           border_of(*function, "_Retval").size() == results;
  }
  if (!fit) throw InvalidInput("the functions of {} do not fit its inputs and outputs", node.name);
}

std::vector<Flow> flows_of(const Node& node, bool is_in_loop) {
  require_fitting_functions(node);
  std::vector<bool> is_weight(node.inputs.size());
  for (const int64_t place : node.attribute<Dims>(bridge::kWeightInputs)) is_weight.at(place) = true;
  is_weight.erase(is_weight.begin(), is_weight.begin() + bridge::first_passed_input(node));
  std::vector<Flow> flows;
  if (!bridge::is_loop(node)) {
    for (const auto& function : node.functions)
      flows.emplace_back(with_weights(*function, is_weight), true, is_in_loop);
    return flows;
  }
  flows.emplace_back(with_weights(*node.functions[0], is_weight), true, is_in_loop);
  const Graph body = with_weights(bridge::body_then_condition(node), bridge::invariants_of(*node.functions[1]));
  flows.emplace_back(body, true, true).connect_iterations(body);
  return flows;
}

int64_t scalar_in(const Value& value) {
  if (!value.dims.empty() || (value.type != DType::kBool && value.type != DType::kI32))
    throw InvalidInput("a condition is no scalar");
  return value.type == DType::kBool ? *value.data : *reinterpret_cast<const int32_t*>(value.data);
}

}  // namespace

Flow::Flow(const Graph& function, bool is_part, bool is_in_loop) : is_plain_(!is_part && !bridge::has_flow(function)) {
  if (is_plain_) {
    Step& step = steps_.emplace_back();
    step.segment = std::make_shared<Segment>(function, false, false);
    for (size_t left = border_of(function, "_Arg").size(); left > 0; --left)
      step.inputs.push_back({parameters_.emplace_back(slot_count_++)});
    for (size_t left = border_of(function, "_Retval").size(); left > 0; --left)
      results_.push_back({step.outputs.emplace_back(slot_count_++)});
  } else {
    add_steps(function, is_in_loop);
  }
  find_last_uses();
}

void Flow::add_steps(const Graph& function, bool is_in_loop) {
  const auto [graph, segments] = bridge::segments_of(function);
  std::vector<int> first_slot;
  for (const Node& node : graph.nodes)
    first_slot.push_back(std::exchange(slot_count_, slot_count_ + std::ssize(node.outputs)));
  const auto use = [&](Port port) { return Use{first_slot[port.node] + port.index}; };
  for (const int id : border_of(graph, "_Arg")) parameters_.push_back(first_slot[id]);
  for (const int id : border_of(graph, "_Retval")) results_.push_back(use(graph[id].inputs.at(0)));

  for (int id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.op == "_Arg" || node.op == "_Retval" ||
        (node.inputs.empty() && node.outputs.empty() && node.functions.empty()))
      continue;
    Step& step = steps_.emplace_back();
    std::ranges::transform(node.inputs, std::back_inserter(step.inputs), use);
    for (int index = 0; index < std::ssize(node.outputs); ++index) step.outputs.push_back(first_slot[id] + index);
    step.is_final = node.op == "Const" || node.op == "OptionalFromValue" || node.op == "OptionalNone";
    if (node.op == "Const") {
      step.kind = Step::Kind::kConstant;
      step.constant = Value::of(node.attribute<Literal>("value"));
      step.constant.storage->is_constant = true;
    } else if (segments.contains(node.op)) {
      step.segment = std::make_shared<Segment>(segments.at(node.op), true, is_in_loop);
    } else if (node.functions.empty()) {
      step.kind = Step::Kind::kList;
      step.list_op = list_op_for(node);
    } else {
      step.kind = bridge::is_loop(node) ? Step::Kind::kLoop : Step::Kind::kBranch;
      step.flows = flows_of(node, is_in_loop);
      step.first_passed = bridge::first_passed_input(node);
    }
  }
}

void Flow::connect_iterations(const Graph& body) {
  const auto is_constant = [](const Step& step) { return step.kind == Step::Kind::kConstant; };
  if (steps_.size() - std::ranges::count_if(steps_, is_constant) != 1) return;
  const Step& step = *std::ranges::find_if_not(steps_, is_constant);
  if (step.kind != Step::Kind::kSegment) return;
  const std::vector<int> results = border_of(body, "_Retval");
  if (body[body[results.back()].inputs.at(0)].type != DType::kBool) return;
  passes::Carry carry;
  for (size_t place = 0; place < results_.size(); ++place) {
    const auto output = static_cast<int>(std::ranges::find(step.outputs, results_[place].slot) - step.outputs.begin());
    const bool is_condition = place == parameters_.size();
    if (!is_condition && results_[place].slot == parameters_[place]) continue;
    if (output == std::ssize(step.outputs)) return;
    if (is_condition) carry.condition = output;
    for (int input = 0; input < std::ssize(step.inputs) && !is_condition; ++input) {
      if (step.inputs[input].slot == parameters_[place]) carry.feeds.push_back({output, input});
    }
  }
  step.segment->set_carry(std::move(carry));
}

// On entry, `is_final` marks the steps that cannot fail themselves.
void Flow::find_last_uses() {
  std::vector<bool> is_read_later(slot_count_);
  const auto note = [&](std::vector<Use>& uses) {
    for (Use& use : uses | std::views::reverse) {
      use.is_last = !is_read_later[use.slot];
      is_read_later[use.slot] = true;
    }
  };
  const auto drop_unread = [&](std::vector<int>& slots) {
    for (int& slot : slots) slot = is_read_later[slot] ? slot : -1;
  };
  note(results_);
  bool is_safe_later = true;
  for (Step& step : steps_ | std::views::reverse) {
    is_safe_later &= std::exchange(step.is_final, is_safe_later);
    drop_unread(step.outputs);
    note(step.inputs);
  }
  drop_unread(parameters_);
}

// The memory of a flow while it runs. A loop keeps that of its body for all iterations.
class Flow::Activation {
 public:
  Activation(const Flow& flow, Call& call, bool repeats)
      : flow_(flow), call_(call), repeats_(repeats), slots_(flow.slot_count_), states_(flow.steps_.size()) {}

  bool run(std::span<Value> arguments, std::span<Value> results, bool is_final) {
    put(arguments, flow_.parameters_);
    for (size_t at = 0; at < states_.size(); ++at) {
      const Step& step = flow_.steps_[at];
      if (step.kind == Step::Kind::kConstant) {
        if (step.outputs[0] >= 0) slots_[step.outputs[0]] = step.constant;
        continue;
      }
      State& state = states_[at];
      state.inputs.resize(step.inputs.size());
      state.outputs.resize(step.outputs.size());
      take(step.inputs, state.inputs);
      if (!run_step(step, state, is_final && step.is_final)) return false;
      std::ranges::fill(state.inputs, Value());
      put(state.outputs, step.outputs);
      if (!repeats_) state = {};
    }
    take(flow_.results_, results);
    return true;
  }

 private:
  struct State {
    std::vector<Value> inputs;
    std::vector<Value> outputs;
    std::unique_ptr<SegmentRun> segment;
    std::vector<Activation> inner;
  };

  void take(const std::vector<Use>& uses, std::span<Value> values) {
    for (size_t at = 0; at < uses.size(); ++at) {
      if (uses[at].is_last) {
        values[at] = std::move(slots_[uses[at].slot]);
      } else {
        values[at] = slots_[uses[at].slot];
      }
    }
  }

  void put(std::span<Value> values, const std::vector<int>& slots) {
    for (size_t at = 0; at < slots.size(); ++at) {
      if (slots[at] >= 0) {
        slots_[slots[at]] = std::move(values[at]);
      } else {
        values[at] = {};
      }
    }
  }

  bool run_step(const Step& step, State& state, bool is_final) {
    if (step.kind == Step::Kind::kList) {
      step.list_op(state.inputs, state.outputs);
      return true;
    }
    if (step.kind == Step::Kind::kSegment) {
      if (!state.segment) state.segment = std::make_unique<SegmentRun>(*step.segment, call_);
      return state.segment->run(state.inputs, state.outputs, is_final);
    }
    if (state.inner.empty()) {
      for (const Flow& flow : step.flows)
        state.inner.emplace_back(flow, call_, repeats_ || step.kind == Step::Kind::kLoop);
    }
    return step.kind == Step::Kind::kLoop ? run_loop(state) : run_branch(step, state, is_final);
  }

  bool run_loop(State& state) {
    const size_t carried = state.inputs.size();
    std::vector<Value> values = state.inputs;
    values.emplace_back();
    if (!state.inner[0].run(std::span(values).first(carried), std::span(values).last(1), false)) return false;
    std::ranges::move(state.inputs, values.begin());
    for (int64_t done = 0; scalar_in(values.back()) != 0 || (call_.is_rehearsal && done == 0); ++done) {
      if (call_.is_rehearsal && done == kRehearsedIterations) break;
      if (call_.host.is_cancelled()) return call_.refuse("the step was cancelled");
      if (!state.inner[1].run(std::span(values).first(carried), values, false)) return false;
    }
    std::ranges::move(std::span(values).first(carried), state.outputs.begin());
    return true;
  }

  bool run_branch(const Step& step, State& state, bool is_final) {
    const std::span<Value> passed = std::span(state.inputs).subspan(step.first_passed);
    int64_t chosen = step.first_passed == 0 ? 0 : scalar_in(state.inputs[0]);
    if (step.first_passed > 0 && state.inputs[0].type == DType::kBool) chosen = chosen != 0 ? 0 : 1;
    if (chosen < 0 || chosen >= std::ssize(state.inner)) chosen = std::ssize(state.inner) - 1;
    if (call_.is_rehearsal) {
      for (Activation& other : state.inner) {
        if (&other != &state.inner[chosen]) rehearse(other, {passed.begin(), passed.end()}, state.outputs);
      }
    }
    return state.inner[chosen].run(passed, state.outputs, is_final);
  }

  static void rehearse(Activation& branch, std::vector<Value> arguments, std::span<Value> results) {
    try {
      branch.run(arguments, results, false);
    } catch (const InvalidInput&) {  // NOLINT(bugprone-empty-catch): the branch is not for these arguments.
    }
  }

  const Flow& flow_;
  Call& call_;
  bool repeats_;
  std::vector<Value> slots_;
  std::vector<State> states_;
};

bool Flow::run(Call& call, std::span<Value> arguments, std::span<Value> results) const {
  if (is_plain_) return SegmentRun(*steps_[0].segment, call).run(arguments, results, true);
  return Activation(*this, call, false).run(arguments, results, true);
}

}  // namespace xlalite::runtime
