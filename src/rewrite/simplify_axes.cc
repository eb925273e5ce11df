#include "ir/rewrite.h"
#include "rewrite/passes.h"
#include "schedule/skinny_product.h"

namespace xlalite::rewrite {
namespace {

using namespace ir;

// `tensor` with each axis replaced by as many axes as `parts` has extents for it, outermost first.
Tensor with_axes(const Tensor& tensor, const std::vector<Shape>& parts) {
  Shape shape;
  Shape extents;
  for (int axis = 0; axis < std::ssize(parts); ++axis) {
    Shape& into = axis < tensor.rank() ? shape : extents;
    into.insert(into.end(), parts[axis].begin(), parts[axis].end());
  }
  return reduce(tensor->fold, shape, extents, [&](Indices axes, const Indices& reduced) {
    axes.insert(axes.end(), reduced.begin(), reduced.end());
    Indices position;
    std::span<const Index> rest = axes;
    for (const Shape& part : parts) {
      position.push_back(flat_offset(rest.first(part.size()), part));
      rest = rest.subspan(part.size());
    }
    return body_at(tensor, position);
  });
}

// A scatter whose columns are all the same computes only one. The mean of each segment counts its rows in that way.
Tensor with_one_column(const Tensor& tensor) {
  if (tensor->kind != TensorKind::kScatter) return tensor;
  const Shape extents = extents_of(tensor->axes);
  if (!extents[1].is_constant() || extents[1].constant_term() < 2 || (tensor->body->axes & tensor->axes[1].axes()) != 0)
    return tensor;
  const Tensor column =
      scatter(tensor->fold, {extents[0], 1, extents[2]}, [&](const Indices& i) { return body_at(tensor, i); });
  return map(tensor.shape(), [&](const Indices& i) { return column({i[0], 0}); });
}

}  // namespace

Tensor with_simple_axes(Tensor tensor) {
  constexpr size_t kMostAxes = kMaxAxes - 16;  // Leaves ids for the axes that tiling adds.
  for (bool changed = tensor->has_free_loops() && !schedule::is_skinny_product(tensor); changed;) {
    changed = false;
    std::vector<Shape> parts;
    for (const Index& axis : tensor->axes) {
      const Index& extent = axis.as_atom()->extent();
      if (extent.axes() != 0 || extent == 0) return tensor;
      const bool may_split = !changed && tensor->axes.size() < kMostAxes;
      const std::optional<Index> divisor = may_split ? divisor_of(axis, tensor->body) : std::nullopt;
      if (divisor) {
        parts.push_back({exact_quotient(extent, *divisor).value(), *divisor});
      } else {
        parts.push_back(extent == 1 ? Shape{} : Shape{extent});
      }
      changed |= parts.back().size() != 1;
    }
    if (changed) tensor = with_axes(tensor, parts);
  }
  return tensor;
}

Graph simplify_axes(const Graph& graph, const Machine& /*machine*/) {
  return rewrite_tensors(graph,
                         [](const Tensor& tensor, const Tensor&) { return with_simple_axes(with_one_column(tensor)); });
}

}  // namespace xlalite::rewrite
