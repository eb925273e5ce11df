#include "compiler/partition.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "bridge/variables.h"
#include "compiler/segments.h"
#include "ops/control/lower.h"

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

runtime::Value constant_of(const Node& node) {
  runtime::Value constant = runtime::Value::of(node.attribute<Literal>("value"));
  constant.storage->is_constant = true;
  if (const DType type = node.outputs.at(0).type; is_complex(type)) {
    if (constant.type != part_type(type) || constant.dims.empty() || constant.dims.back() != 2)
      throw InvalidInput("the value of {} is no pairs of parts", node.name);
    constant.type = type;
    constant.dims = constant.dims.first(constant.dims.size() - 1);
  }
  return constant;
}

// A function of that one node.
Graph function_around(const Graph& graph, Node node) {
  const Dims weights = node.attribute<Dims>(kWeightInputs, Dims());
  Graph function;
  for (Port& input : node.inputs) {
    const int64_t index = function.size();
    function.nodes.push_back({.name = text("argument_{}", index),
                              .op = "_Arg",
                              .outputs = {graph[input]},
                              .attributes = {{"index", index}, {"is_weight", std::ranges::count(weights, index) > 0}}});
    // A loop's program takes a list as its rows.
    if (graph[input].kind == graph::ValueType::Kind::kVariant) function.nodes.back().outputs[0].shape.reset();
    input = {static_cast<int>(index), 0};
  }
  node.control_inputs.clear();
  const int id = function.size();
  function.nodes.push_back(std::move(node));
  for (int index = 0; index < std::ssize(function[id].outputs); ++index)
    function.nodes.push_back({.name = text("result_{}", index),
                              .op = "_Retval",
                              .inputs = {{id, index}},
                              .attributes = {{"index", int64_t{index}}}});
  return function;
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
  for (Step& step : flow.steps | std::views::reverse) {
    drop_unread(step.outputs);
    note(step.inputs);
  }
  drop_unread(flow.parameters);
}

// Such a loop must commit its iterations, which only the outermost loop of a program can. One that saves values for a
// gradient and writes no variable is left in the program of its backward pass, since its lists would cost too much at a
// border.
bool has_loop_that_writes(const Graph& function) {
  return std::ranges::any_of(function.nodes, [&](const Node& node) {
    const auto is_saved = [&](Port input) {
      return function[bridge::origin_of(function, input).node].op == "EmptyTensorList";
    };
    if (bridge::is_loop(node) && (!bridge::written_arguments(*node.functions[1]).empty() ||
                                  (ops::has_host_effects(node) && std::ranges::none_of(node.inputs, is_saved))))
      return true;
    return std::ranges::any_of(node.functions, [](const auto& inner) { return has_loop_that_writes(*inner); });
  });
}

std::vector<Step::Change> changes_in(const Graph& body) {
  const std::vector<int> parameters = border_of(body, "_Arg");
  const std::vector<int> results = border_of(body, "_Retval");
  std::vector<Step::Change> changes;
  for (const bool stays : bridge::invariants_of(body)) {
    const Port result = bridge::origin_of(body, body[results[changes.size()]].inputs.at(0));
    const bool shrinks = body[result.node].op == "TensorListPopBack" && result.index == 0 &&
                         bridge::origin_of(body, body[result.node].inputs.at(0)).node == parameters[changes.size()];
    changes.push_back(stays ? Step::Change::kNone : (shrinks ? Step::Change::kShrinks : Step::Change::kAny));
  }
  return changes;
}

Graph with_weights_of_loops_marked(Graph function) {
  for (const Node& loop : function.nodes) {
    if (!bridge::is_loop(loop)) continue;
    require_fitting_functions(loop);
    for (const Port input : loop.inputs) {
      Node& origin = function.nodes[bridge::origin_of(function, input).node];
      if (origin.op == "_Arg" && origin.attribute<bool>("is_weight", false))
        origin.attributes[ops::kIsWeightOfLoop] = true;
    }
  }
  return function;
}

// Passes those marks on to the segment that the node calls.
Graph called_by(const Graph& graph, const Node& call, Graph segment) {
  for (size_t place = 0; const int id : border_of(segment, "_Arg")) {
    if (graph[call.inputs.at(place++).node].attributes.contains(ops::kIsWeightOfLoop))
      segment.nodes[id].attributes[ops::kIsWeightOfLoop] = true;
  }
  return segment;
}

class Partitioner {
 public:
  explicit Partitioner(Partition& partition) : segments_(partition.segments), single_ops_(partition.single_ops) {}

  runtime::Segment add(SegmentSource source) {
    const bool writes = !bridge::written_arguments(source.function).empty();
    source.parent = parent_;
    segments_.push_back(std::move(source));
    return {static_cast<int>(segments_.size()) - 1, writes};
  }

  // Lets one program do the step. Only a loop can have lists on its border.
  void add_whole(Step& step, SegmentSource source) {
    Graph& function = source.function;
    const auto is_a_list = [&](int id) {
      const Node& node = function[id];
      return (node.op == "_Arg" ? node.outputs.at(0) : function[node.inputs.at(0)]).kind ==
             graph::ValueType::Kind::kVariant;
    };
    const std::vector<int> results = border_of(function, "_Retval");
    if (!source.is_loop &&
        (std::ranges::any_of(border_of(function, "_Arg"), is_a_list) || std::ranges::any_of(results, is_a_list)))
      return;
    int64_t tensors = 0;
    for (const int id : results) {
      const Port value = function[id].inputs.at(0);
      const bool is_handle =
          function[value].type == DType::kOpaque && function[value].kind != graph::ValueType::Kind::kVariant;
      const Node& origin = function[bridge::origin_of(function, value).node];
      if (is_handle && origin.op != "_Arg") return;
      step.handles.push_back(is_handle ? static_cast<int>(origin.attribute<int64_t>("index")) : -1);
      if (is_handle) {
        function.nodes[id] = {
            .name = function[id].name, .op = "NoOp", .control_inputs = {value.node}, .is_stateful = true};
      } else {
        function.nodes[id].attributes["index"] = tensors++;
      }
    }
    parent_ = step.segment.emplace(add(std::move(source))).id;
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
      const bool does_nothing =
          node.inputs.empty() && node.outputs.empty() && node.functions.empty() && !ops::is_host_call(node);
      if (node.op == "_Arg" || node.op == "_Retval" || does_nothing) continue;
      Step& step = flow.steps.emplace_back();
      std::ranges::transform(node.inputs, std::back_inserter(step.inputs), use);
      for (int index = 0; index < std::ssize(node.outputs); ++index) step.outputs.push_back(first_slot[id] + index);
      if (ops::is_host_call(node)) {
        step.kind = Step::Kind::kHostCall;
        step.host_call = static_cast<int>(node.attribute<int64_t>(ops::kHostId));
      } else if (node.op == "Const") {
        step.kind = Step::Kind::kConstant;
        step.constant = constant_of(node);
      } else if (segments.contains(node.op)) {
        step.piece = step.segment
                         .emplace(add({.function = called_by(graph, node, segments.at(node.op)),
                                       .is_part = true,
                                       .is_in_loop = is_in_loop}))
                         .id;
      } else {
        step.piece = ~static_cast<int>(single_ops_.size());
        single_ops_.push_back(function_around(graph, node));
        step.kind = Step::Kind::kList;
        if (node.functions.empty()) {
          step.list_op = list_op_for(node);
        } else {
          add_control(step, node, is_in_loop);
        }
      }
    }
    find_last_uses(flow);
    return flow;
  }

 private:
  void add_control(Step& step, const Node& node, bool is_in_loop) {
    require_fitting_functions(node);
    const int outer = parent_;
    step.kind = bridge::is_loop(node) ? Step::Kind::kLoop : Step::Kind::kBranch;
    step.first_passed = bridge::first_passed_input(node);
    if (bridge::is_loop(node)) {
      step.changes = changes_in(*node.functions[1]);
      step.variants = std::ranges::count(node.outputs, graph::ValueType::Kind::kVariant, &graph::ValueType::kind);
      for (size_t place = 0; const Step::Change change : step.changes)
        single_ops_.back().nodes[place++].attributes[ops::kOnlyShrinks] = change == Step::Change::kShrinks;
      if (!has_loop_that_writes(*node.functions[1]))
        add_whole(step, {.function = single_ops_.back(),
                         .is_part = true,
                         .is_in_loop = is_in_loop,
                         .is_loop = true,
                         .has_control_flow = true});
    }
    step.bodies = bodies_of(node, is_in_loop);
    parent_ = outer;
  }

  std::vector<ControlFlow> bodies_of(const Node& node, bool is_in_loop) {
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
    bodies.push_back(flow_of(body, /*is_in_loop=*/true));
    return bodies;
  }

  std::vector<SegmentSource>& segments_;
  std::vector<Graph>& single_ops_;
  int parent_ = -1;
};

}  // namespace

Partition partition(const Graph& cluster) {
  const Graph function = with_weights_of_loops_marked(cluster);
  Partition whole;
  Partitioner partitioner(whole);
  ControlFlow& flow = whole.control_flow;
  Step& step = flow.steps.emplace_back();
  flow.is_one_segment = !has_control_flow(function);
  if (flow.is_one_segment) {
    step.segment = partitioner.add({function});
    return whole;
  }
  // The one step calls the function.
  step.kind = Step::Kind::kBranch;
  if (!has_loop_that_writes(function)) partitioner.add_whole(step, {.function = function, .has_control_flow = true});
  step.bodies.push_back(partitioner.flow_of(function, /*is_in_loop=*/false));
  for (size_t left = border_of(function, "_Arg").size(); left > 0; --left)
    step.inputs.push_back({flow.parameters.emplace_back(flow.slot_count++)});
  for (size_t left = border_of(function, "_Retval").size(); left > 0; --left)
    flow.results.push_back({step.outputs.emplace_back(flow.slot_count++)});
  find_last_uses(flow);
  return whole;
}

}  // namespace xlalite::compiler
