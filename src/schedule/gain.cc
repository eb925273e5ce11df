#include "schedule/gain.h"

#include "ir/rewrite.h"
#include "schedule/cost.h"

namespace xlalite::passes {
namespace {

constexpr double kCyclesToDispatchAnOp = 2000;
// These are computed lane by lane, at about 0.7 times the speed of TensorFlow's vector code.
constexpr double kCyclesLostOnGammaFunctions = 30;

}  // namespace

double expected_gain(const ir::Graph& graph) {
  double cycles = 0;
  for (const ir::Tensor& tensor : tensors_in_order(graph)) {
    if (!tensor->body) continue;
    cycles += kCyclesToDispatchAnOp;
    if (tensor->kind == ir::TensorKind::kMap) cycles += 2 * bytes_of(tensor) * kCyclesPerMemoryByte;
    for (const ir::Expr& node : nodes_in(tensor->body)) {
      if (node->op == ir::Op::kLgamma || node->op == ir::Op::kDigamma)
        cycles -= kCyclesLostOnGammaFunctions * iterations_of(tensor);
    }
  }
  return cycles;
}

}  // namespace xlalite::passes
