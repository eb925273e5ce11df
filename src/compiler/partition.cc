#include "compiler/partition.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "bridge/variables.h"
#include "compiler/segments.h"

namespace xlalite::compiler {
namespace {

using graph::Graph;
using graph::Node;
using graph::Port;
using runtime::ControlFlow;
using Step = ControlFlow::Step;
using Use = ControlFlow::Use;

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

runtime::ListOp list_op_for(const Node& node) {
  runtime::ListOp op{.element_type = node.attribute<DType>("element_dtype", DType::kOpaque),
                     .expected_items = node.attribute<int64_t>("num_elements", -1),
                     .may_grow = node.attribute<bool>("resize_if_index_out_of_bounds", false)};
  for (const graph::ValueType& output : node.outputs) op.results.push_back({output.type, output.shape});
  if (!choose_function(op, node.op, node.inputs.size()))
    throw InvalidInput("{} ({}) lacks an input or an output", node.name, node.op);
  return op;
}

void find_last_uses(ControlFlow& flow) {
  std::vector<bool> is_read_later(flow.slot_count);
  const auto note = [&](std::vector<Use>& uses) {
    for (Use& use : uses | std::views::reverse) {
      use.is_last = !is_read_later[use.slot];
      is_read_later[use.slot] = true;
    }
  };
  const auto drop_unread = [&](std::vector<int>& slots) {
    for (int& slot : slots) slot = is_read_later[slot] ? slot : -1;
  };
  note(flow.results);
  bool can_fail_later = false;
  for (Step& step : flow.steps | std::views::reverse) {
    step.is_final = !can_fail_later;
    can_fail_later |= step.can_fail;
    drop_unread(step.outputs);
    note(step.inputs);
  }
  drop_unread(flow.parameters);
}

class Partitioner {
 public:
  explicit Partitioner(std::vector<SegmentSource>& segments) : segments_(segments) {}

  runtime::Segment add(SegmentSource source) {
    const bool writes = !bridge::written_arguments(source.function).empty();
    segments_.push_back(std::move(source));
    return {static_cast<int>(segments_.size()) - 1, writes};
  }

  ControlFlow flow_of(const Graph& function, bool is_in_loop) {
    const auto [graph, segments] = segments_of(function);
    ControlFlow flow;
    std::vector<int> first_slot;
    for (const Node& node : graph.nodes)
      first_slot.push_back(std::exchange(flow.slot_count, flow.slot_count + std::ssize(node.outputs)));
    const auto use = [&](Port port) { return Use{first_slot[port.node] + port.index}; };
    for (const int id : border_of(graph, "_Arg")) flow.parameters.push_back(first_slot[id]);
    for (const int id : border_of(graph, "_Retval")) flow.results.push_back(use(graph[id].inputs.at(0)));

    for (int id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      const bool does_nothing = node.inputs.empty() && node.outputs.empty() && node.functions.empty();
      if (node.op == "_Arg" || node.op == "_Retval" || does_nothing) continue;
      Step& step = flow.steps.emplace_back();
      std::ranges::transform(node.inputs, std::back_inserter(step.inputs), use);
      for (int index = 0; index < std::ssize(node.outputs); ++index) step.outputs.push_back(first_slot[id] + index);
      step.can_fail = node.op != "Const" && node.op != "OptionalFromValue" && node.op != "OptionalNone";
      if (node.op == "Const") {
        step.kind = Step::Kind::kConstant;
        step.constant = runtime::Value::of(node.attribute<Literal>("value"));
        step.constant.storage->is_constant = true;
      } else if (segments.contains(node.op)) {
        step.segment = add({segments.at(node.op), true, is_in_loop});
      } else if (node.functions.empty()) {
        step.kind = Step::Kind::kList;
        step.list_op = list_op_for(node);
      } else {
        step.kind = bridge::is_loop(node) ? Step::Kind::kLoop : Step::Kind::kBranch;
        step.bodies = bodies_of(node, is_in_loop);
        step.first_passed = bridge::first_passed_input(node);
      }
    }
    find_last_uses(flow);
    return flow;
  }

 private:
  std::vector<ControlFlow> bodies_of(const Node& node, bool is_in_loop) {
    require_fitting_functions(node);
    std::vector<bool> is_weight(node.inputs.size());
    for (const int64_t place : node.attribute<Dims>(kWeightInputs)) is_weight.at(place) = true;
    is_weight.erase(is_weight.begin(), is_weight.begin() + bridge::first_passed_input(node));
    std::vector<ControlFlow> bodies;
    if (!bridge::is_loop(node)) {
      for (const auto& function : node.functions)
        bodies.push_back(flow_of(bridge::with_weights(*function, is_weight), is_in_loop));
      return bodies;
    }
    bodies.push_back(flow_of(bridge::with_weights(*node.functions[0], is_weight), is_in_loop));
    std::vector<bool> stays = bridge::invariants_of(*node.functions[1]);
    for (size_t place = 0; place < stays.size(); ++place)
      stays[place] = stays[place] || (is_weight[place] && node.outputs[place].kind == graph::ValueType::Kind::kVariant);
    const Graph body = bridge::with_weights(body_then_condition(node), stays);
    connect_iterations(bodies.emplace_back(flow_of(body, true)), body);
    return bodies;
  }

  // If the body of a loop, with the next condition, is one segment, that may then run the loop by itself.
  void connect_iterations(const ControlFlow& flow, const Graph& body) {
    const auto is_constant = [](const Step& step) { return step.kind == Step::Kind::kConstant; };
    if (flow.steps.size() - std::ranges::count_if(flow.steps, is_constant) != 1) return;
    const Step& step = *std::ranges::find_if_not(flow.steps, is_constant);
    if (step.kind != Step::Kind::kSegment) return;
    if (body[body[border_of(body, "_Retval").back()].inputs.at(0)].type != DType::kBool) return;
    plan::Carry carry;
    for (size_t place = 0; place < flow.results.size(); ++place) {
      const int slot = flow.results[place].slot;
      const auto output = static_cast<int>(std::ranges::find(step.outputs, slot) - step.outputs.begin());
      const bool is_condition = place == flow.parameters.size();
      if (!is_condition && slot == flow.parameters[place]) continue;
      if (output == std::ssize(step.outputs)) return;
      if (is_condition) carry.condition = output;
      for (int input = 0; input < std::ssize(step.inputs) && !is_condition; ++input) {
        if (step.inputs[input].slot == flow.parameters[place]) carry.feeds.push_back({output, input});
      }
    }
    segments_[step.segment.id].carry = std::move(carry);
  }

  std::vector<SegmentSource>& segments_;
};

}  // namespace

Partition partition(const Graph& function) {
  Partition whole;
  Partitioner partitioner(whole.segments);
  whole.control_flow = has_control_flow(function)
                           ? partitioner.flow_of(function, false)
                           : ControlFlow{.is_one_segment = true, .steps = {{.segment = partitioner.add({function})}}};
  return whole;
}

}  // namespace xlalite::compiler
