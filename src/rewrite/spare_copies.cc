#include "rewrite/spare_copies.h"

#include <map>

#include "ir/rewrite.h"
#include "rewrite/passes.h"
#include "schedule/cost.h"
#include "schedule/stream.h"

namespace xlalite::rewrite {

ir::Program spare_copies(ir::Program program, const ir::Machine& machine) {
  using namespace ir;
  std::map<int, double> streamed;  // Inputs, with their bytes.
  for (const Step& step : program.steps) {
    const auto* loop = std::get_if<While>(&step.what);
    if (loop == nullptr) continue;
    for_each_assign(loop->body, [&](const Assign& assign) {
      for (const Tensor& tensor : tensors_in_order(stream_products(assign.graph, machine))) {
        for (const Tensor& operand : schedule::is_stream(tensor) ? tensor->operands : std::vector<Tensor>()) {
          if (operand->kind == TensorKind::kInput && operand->varies == Varies::kWithWeights)
            streamed[operand->id] = schedule::bytes_of(operand);
        }
      }
    });
  }
  constexpr double kFewBytes = 32 << 20;
  double bytes = 0;
  for (const auto& [input, own] : streamed) bytes += own;
  if (bytes <= kFewBytes) return program;

  const auto unkept = [&](const Tensor& t) { return streamed.contains(t->id) ? input(t->id, t.type(), t.shape()) : t; };
  for (Step& step : program.steps) {
    if (auto* assign = std::get_if<Assign>(&step.what)) assign->graph = with_inputs(assign->graph, unkept);
  }
  return program;
}

}  // namespace xlalite::rewrite
