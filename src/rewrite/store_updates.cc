#include "ir/rewrite.h"
#include "rewrite/passes.h"
#include "schedule/cost.h"

namespace xlalite::rewrite {

ir::Graph store_updates(const ir::Graph& graph, const ir::Machine& /*machine*/) {
  using namespace ir;
  return rewrite_tensors(graph, [](const Tensor& tensor, const Tensor&) {
    if (!reads_its_base(tensor)) return tensor;
    const Shape extents = extents_of(tensor->axes);
    if (2 * schedule::typical(extents[2]) > schedule::typical(extents[0])) return tensor;
    const auto at = [&](const Expr& part, const Index& column, const Index& k) {
      return Rewriter({.leaf = replacing(tensor->axes, {0, column, k})})(part);
    };
    const Tensor keys = map({extents[2]}, [&](const Indices& i) { return at(scatter_key(tensor), 0, i[0]); });
    const Tensor values =
        map({extents[2], extents[1]}, [&](const Indices& i) { return at(scatter_value(tensor), i[1], i[0]); });
    const Indices& i = tensor->axes;
    return with_body(tensor, apply(Op::kPut, {keys({i[2]}), values({i[2], i[1]}), scatter_start(tensor)}));
  });
}

}  // namespace xlalite::rewrite
