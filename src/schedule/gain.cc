
#include "ir/rewrite.h"
#include "schedule/cost.h"

namespace xlalite::schedule {

double expected_gain(const ir::Graph& graph, const ir::Costs& costs) {
  double cycles = 0;
  for (const ir::Tensor& tensor : tensors_in_order(graph)) {
    if (!tensor->body) continue;
    cycles += costs.tensorflow_op;
    if (tensor->kind == ir::TensorKind::kMap) cycles += 2 * bytes_of(tensor) * costs.memory_byte;
    for (const ir::Expr& node : nodes_in(tensor->body)) {
      if (node->op == ir::Op::kLgamma || node->op == ir::Op::kDigamma)
        cycles -= costs.gamma_loss * iterations_of(tensor);
    }
  }
  return cycles;
}

}  // namespace xlalite::schedule
