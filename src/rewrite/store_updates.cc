#include <algorithm>

#include "ir/rewrite.h"
#include "rewrite/passes.h"
#include "schedule/cost.h"

namespace xlalite::rewrite {
namespace {

using namespace ir;
using schedule::typical;

bool reads_few_rows_of_base(const Tensor& scatter) {
  return reads_its_base(scatter) && 2 * typical(scatter->axes[2].as_atom()->extent()) <= typical(scatter.dim(0));
}

// A scatter takes one row at a time, and so would gather what a map transposes in blocks.
bool reads_transposed_values(const Tensor& scatter, const Machine& machine) {
  constexpr int64_t kLeastSide = 32;
  const Indices& i = scatter->axes;
  const auto is_transposed = [&](const Expr& read) {
    const Index offset = flat_offset(read->indices, read->source.shape());
    return stride_along(offset, i[2]) == Index(1) && (offset.axes() & i[1].axes()) != 0 &&
           schedule::bytes_of(read->source) > static_cast<double>(machine.l1_bytes);
  };
  return typical(scatter.dim(1)) >= kLeastSide && typical(i[2].as_atom()->extent()) >= kLeastSide &&
         std::ranges::any_of(loads_in(scatter_value(scatter)), is_transposed);
}

}  // namespace

Graph store_updates(const Graph& graph, const Machine& machine) {
  return rewrite_tensors(graph, [&](const Tensor& tensor, const Tensor&) {
    if (tensor->kind != TensorKind::kScatter ||
        (!reads_few_rows_of_base(tensor) && !reads_transposed_values(tensor, machine)))
      return tensor;
    const Indices& i = tensor->axes;
    return with_body(tensor,
                     apply(Op::kPut, {keys_of(tensor)({i[2]}), rows_of(tensor)({i[2], i[1]}), scatter_start(tensor)}));
  });
}

}  // namespace xlalite::rewrite
