#include "ir/rewrite.h"
#include "rewrite/decoding.h"
#include "rewrite/passes.h"
#include "schedule/stage.h"

namespace xlalite::rewrite {
namespace {

using namespace ir;
using namespace schedule;

Tensor with_panels_first(const Tensor& tensor, const Machine& machine) {
  const std::optional<Product> product = product_of(tensor);
  if (!product || product->elements.terms > 1 || product->first_row > 0 || product->end_of_rows < product->first_column)
    return tensor;
  const Shape columns = extents_of(product->columns());
  const Tensor& matrix = product->right->source;
  if (matrix->kind != TensorKind::kMap || matrix->varies == Varies::kWithCalls) return tensor;
  const std::vector<Expr> decodings = decodings_of(product->right);
  const Expr element = std::ranges::min(decodings, {}, bytes_behind);
  if (!is_decoded(matrix, bytes_behind(element), machine)) return tensor;

  const int panel = panel_of(*product, machine);
  const Indices terms = product->terms();
  const Index count = ceil_div(element_count(columns), panel);
  const Tensor panels = map(joined({{count}, extents_of(terms), {panel}}), [&](const Indices& i) {
    const Index column = min(i[0] * panel + i.back(), element_count(columns) - 1);
    const Indices position = joined({part(i, 1, static_cast<int>(i.size()) - 1), unflatten(column, columns)});
    return Rewriter({.leaf = replacing(joined({terms, product->columns()}), position)})(with_plain_fields(element));
  });
  const Indices rows = product->rows();
  const auto term = [&](const Indices& i, const Indices& k) {
    const Indices position = joined({part(i, 1, static_cast<int>(i.size()) - 1), k});
    return term_of(product->elements,
                   Rewriter({.leaf = replacing(joined({rows, terms}), position)})(product->left_factor),
                   panels(joined({{i[0]}, k, {i.back()}})));
  };
  const Tensor sums = reduce(Op::kAdd, joined({{count}, extents_of(rows), {panel}}), extents_of(terms), term);
  if (!product_of(sums)) return tensor;
  return map(tensor.shape(), [&](const Indices& i) {
    const Index column = flat_offset(tail(i, product->first_column), columns);
    return sums(joined({{floor_div(column, panel)}, part(i, 0, product->first_column), {floor_mod(column, panel)}}));
  });
}

}  // namespace

Graph decode_in_panels(const Graph& graph, const Machine& machine) {
  return rewrite_tensors(graph,
                         [&](const Tensor& tensor, const Tensor&) { return with_panels_first(tensor, machine); });
}

}  // namespace xlalite::rewrite
