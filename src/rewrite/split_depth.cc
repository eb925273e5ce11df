#include "ir/rewrite.h"
#include "rewrite/passes.h"
#include "schedule/cost.h"
#include "schedule/product.h"

namespace xlalite::rewrite {
namespace {

using namespace ir;
using namespace schedule;

constexpr int64_t kLeastTermsOfAPart = 512;
constexpr int64_t kMostTermsOfAPart = 2048;

// How many steps of the first reduced axis make a part; 0 if the product is better left whole. Threads that share its
// rows or its columns each read all of one operand, which the other threads have often just written.
int64_t steps_of_a_part(const Product& product, int64_t steps, int64_t terms_of_a_step, const Machine& machine) {
  constexpr double kLeastOperandsForAResult = 6;  // The results of each part are stored, and read again.
  constexpr int64_t kLeastPartsOfACore = 2;
  const double operands = bytes_of(product.left->source) + bytes_of(product.right->source);
  const auto most = std::min(static_cast<int64_t>(operands / kLeastOperandsForAResult / bytes_of(product.tensor)),
                             steps / divided_up(kLeastTermsOfAPart, terms_of_a_step));
  const int64_t wanted =
      std::min(most, std::max(kLeastPartsOfACore * machine.cores, steps * terms_of_a_step / kMostTermsOfAPart));
  if (wanted < std::max(machine.cores, 2)) return 0;
  for (int64_t count = wanted; 2 * count > wanted; --count) {
    if (steps % count == 0 && count % machine.cores == 0) return steps / count;
  }
  return steps / (wanted / machine.cores * machine.cores);
}

Tensor with_split_depth(const Tensor& tensor, const Machine& machine) {
  const std::optional<Product> product = product_of(tensor);
  // A weight is packed, and then each thread reads only its own columns.
  if (!product || product->right->source->varies != Varies::kWithCalls ||
      !std::ranges::all_of(extents_of(tensor->axes), &Index::is_constant) ||
      points_of(product->axes(0, product->first_row)) > machine.cores)
    return tensor;
  // With many rows, a product can share a kernel with what comes before it, as that of attention does.
  constexpr int64_t kLeastTermsForARow = 4;
  if (points_of(product->rows()) * kLeastTermsForARow > points_of(reduced_axes(tensor))) return tensor;
  const Shape extents = extents_of(reduced_axes(tensor));
  const int64_t steps = extents[0].constant_term();
  const int64_t step = steps_of_a_part(*product, steps, element_count(tail(extents, 1)).constant_term(), machine);
  if (step == 0) return tensor;
  const int64_t count = steps / step;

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

Graph split_depth(const Graph& graph, const Machine& machine) {
  return rewrite_tensors(graph, [&](const Tensor& tensor, const Tensor&) { return with_split_depth(tensor, machine); });
}

}  // namespace xlalite::rewrite
