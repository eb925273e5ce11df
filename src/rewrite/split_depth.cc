#include "ir/rewrite.h"
#include "rewrite/passes.h"
#include "schedule/cost.h"
#include "schedule/product.h"

namespace xlalite::rewrite {
namespace {

using namespace ir;
using namespace schedule;

constexpr int64_t kTermsOfAPart = 2048;
constexpr int64_t kLeastParts = 8;
// Threads can share more results than these by their rows or columns, without each reading all of an operand.
constexpr int64_t kMostResults = 2048;

Tensor with_split_depth(const Tensor& tensor) {
  const std::optional<Product> product = product_of(tensor);
  if (!product || !element_count(tensor.shape()).is_constant() ||
      points_of(product->axes(0, tensor.rank())) > kMostResults)
    return tensor;
  const Shape extents = extents_of(product->terms());
  const Index inner = element_count(tail(extents, 1));
  if (!extents[0].is_constant() || !inner.is_constant()) return tensor;
  const int64_t step = std::max<int64_t>(kTermsOfAPart / inner.constant_term(), 1);
  const int64_t count = extents[0].constant_term() / step;
  if (count < kLeastParts) return tensor;

  const auto term = [&](const Indices& i, const Index& first, const Indices& k) {
    return body_at(tensor, joined({i, {first + k[0]}, tail(k, 1)}));
  };
  const Tensor parts =
      with_simple_axes(reduce(Op::kAdd, joined({{count}, tensor.shape()}), joined({{step}, tail(extents, 1)}),
                              [&](const Indices& i, const Indices& k) { return term(tail(i, 1), i[0] * step, k); }));
  if (!product_of(parts) || parts.rank() != tensor.rank() + 1) return tensor;
  Tensor total = reduce(Op::kAdd, tensor.shape(), {count},
                        [&](const Indices& i, const Indices& k) { return parts(joined({k, i})); });
  const Index left_over = extents[0] - count * step;
  if (left_over == 0) return total;
  const Tensor rest = reduce(Op::kAdd, tensor.shape(), joined({{left_over}, tail(extents, 1)}),
                             [&](const Indices& i, const Indices& k) { return term(i, count * step, k); });
  return map(tensor.shape(), [&](const Indices& i) { return total(i) + rest(i); });
}

}  // namespace

Graph split_depth(const Graph& graph, const Machine& /*machine*/) {
  return rewrite_tensors(graph, [](const Tensor& tensor, const Tensor&) { return with_split_depth(tensor); });
}

}  // namespace xlalite::rewrite
