#include <algorithm>
#include <map>
#include <ranges>

#include "ir/rewrite.h"
#include "rewrite/loop_passes.h"
#include "schedule/cost.h"

namespace xlalite::rewrite {
namespace {

using namespace ir;

// Vector instructions for each element. With fewer, to store a value and to load it again gains nothing.
constexpr double kLeastCarriedCost = 16;

// For each tensor of the body that the iteration before has computed too, the tensor that was its value there.
HashMap<Tensor> predecessors_in(const Assign& body) {
  std::map<int, Tensor> next_values;
  for (size_t at = 0; const Tensor& variable : body.variables) next_values[variable->id] = body.graph.outputs[at++];
  const std::vector<Tensor> tensors = tensors_in_order(body.graph);
  HashSet known;
  for (const Tensor& tensor : tensors) known.insert(tensor.hash());
  const Graph next = with_inputs({tensors, {}}, [&](const Tensor& input) {
    return next_values.contains(input->id) ? next_values.at(input->id) : input;
  });
  HashMap<Tensor> predecessors;
  for (size_t at = 0; at < tensors.size(); ++at) {
    const Tensor& same = next.outputs[at];
    if (tensors[at]->is_computed() && same != tensors[at] && known.contains(same.hash()))
      predecessors[tensors[at].hash()] = same;
  }
  return predecessors;
}

// The repeated tensors that others read, and that save enough work.
std::vector<Tensor> worth_carrying(const Graph& graph, const HashMap<Tensor>& predecessors) {
  HashMap<double> costs;  // Of the longest chain of repeated tensors behind each.
  HashSet taken;
  std::vector<Tensor> chosen;
  for (const Tensor& tensor : tensors_in_order(graph)) {
    const bool is_repeated = predecessors.contains(tensor.hash());
    double behind = 0;
    for (const Tensor& operand : tensor->operands) {
      const double cost = costs[operand.hash()];
      behind = std::max(behind, cost);
      const double elements = schedule::bytes_of(operand) / size_of(operand.type());
      if (!is_repeated && cost > kLeastCarriedCost * elements && taken.insert(operand.hash()))
        chosen.push_back(operand);
    }
    if (!is_repeated) continue;
    const int each =
        tensor->body ? cost_of(std::span(&tensor->body, 1)) - static_cast<int>(tensor->operands.size()) : 1;
    costs[tensor.hash()] = behind + schedule::iterations_of(tensor) * each;
  }
  return chosen;
}

// Returns what must be assigned before the loop.
Assign carry(Assign& body, int& next_variable) {
  const HashMap<Tensor> predecessors = predecessors_in(body);
  Assign before;
  HashMap<Tensor> variables;
  for (const Tensor& tensor : worth_carrying(body.graph, predecessors)) {
    const Tensor variable = variables[tensor.hash()] = input(next_variable++, tensor.type(), tensor.shape());
    before.graph.outputs.push_back(tensor);
    before.variables.push_back(variable);
    body.graph.outputs.push_back(predecessors.at(tensor.hash()));
    body.variables.push_back(variable);
  }
  body.graph = rewrite_tensors(body.graph, [&](const Tensor& tensor, const Tensor& original) {
    return variables.contains(original.hash()) ? variables.at(original.hash()) : tensor;
  });
  return before;
}

}  // namespace

Program carry_repeated_values(Program program) {
  int next_variable = first_unused_variable(program);
  rewrite_loops(program.statements, [&](While& loop, Statements& before, Statements& /*after*/) {
    auto* body = loop.body.size() == 1 ? std::get_if<Assign>(&loop.body[0].what) : nullptr;
    if (body == nullptr || loop.commits) return;
    if (Assign start = carry(*body, next_variable); !start.variables.empty()) before.push_back({std::move(start)});
  });
  return program;
}

}  // namespace xlalite::rewrite
