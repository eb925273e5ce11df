#include <algorithm>

#include "ir/rewrite.h"
#include "rewrite/passes.h"
#include "schedule/cost.h"
#include "schedule/product.h"

namespace xlalite::rewrite {
namespace {

using namespace ir;
using namespace schedule;

constexpr double kLeastUsesOfACopy = 16;  // Then the copy takes a small share of the time, even as scalar code.

Indices moved(Indices items, int from, int to) {
  const Index item = items[from];
  items.erase(items.begin() + from);
  items.insert(items.begin() + to, item);
  return items;
}

bool is_reused(const Tensor& operand, const Tensor& user) {
  return bytes_of(operand) / size_of(operand.type()) * kLeastUsesOfACopy <= iterations_of(user);
}

// `tensor` with each much-reused operand that `axis` walks across laid out along it.
Tensor repacked_along(const Tensor& tensor, const Index& axis) {
  const auto repack = [&](const Tensor& source, const Indices& position, const Expr& guard) {
    const auto walks = [&](const Index& index) { return (index.axes() & axis.axes()) != 0; };
    const auto walked = static_cast<int>(std::ranges::find_if(position, walks) - position.begin());
    const int last = source.rank() - 1;
    if (!is_reused(source, tensor) || std::ranges::count_if(position, walks) != 1 || walked == last ||
        stride_along(flat_offset(position, source.shape()), axis) == Index(1))
      return load(source, position, guard);
    const Tensor copy =
        map(moved(source.shape(), walked, last), [&](const Indices& i) { return source(moved(i, last, walked)); });
    return load(copy, moved(position, walked, last), guard);
  };
  return with_body(tensor, Rewriter({.load = repack})(tensor->body));
}

Tensor repack(const Tensor& tensor, const Machine& machine) {
  constexpr double kLeastIterations = 16384;  // Fewer do not pay for a second kernel.
  if (!tensor->has_free_loops() || iterations_of(tensor) < kLeastIterations || has_own_schedule(tensor)) return tensor;
  const auto may_gain = [&](const Tensor& operand) { return operand.rank() > 1 && is_reused(operand, tensor); };
  if (std::ranges::none_of(tensor->operands, may_gain)) return tensor;
  const auto cycles = [&](const Tensor& t) { return choose_vector_axis(collapsed(profile_of(t)), machine).cycles; };
  Tensor best = tensor;
  double cycles_to_beat = 0.8 * cycles(tensor);
  // The last of equals wins, so that all users of an operand tend to agree on the inner axis.
  for (const Index& axis : tensor->axes) {
    const Tensor candidate = repacked_along(tensor, axis);
    if (candidate == tensor || cycles(candidate) > cycles_to_beat) continue;
    best = candidate;
    cycles_to_beat = cycles(candidate);
  }
  return best;
}

}  // namespace

Graph repack_operands(const Graph& graph, const Machine& machine) {
  return rewrite_tensors(graph, [&](const Tensor& tensor, const Tensor&) { return repack(tensor, machine); });
}

}  // namespace xlalite::rewrite
