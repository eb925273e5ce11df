#include "ir/rewrite.h"
#include "rewrite/passes.h"
#include "schedule/cost.h"
#include "schedule/product.h"

namespace xlalite::rewrite {
namespace {

using namespace ir;
using namespace schedule;

// An element that is used this often pays for its copy.
constexpr int64_t kLeastReuse = 32;

class Packer {
 public:
  Packer(const Product& product, const Machine& machine, bool owns_right)
      : product_(product), machine_(machine), owns_right_(owns_right) {}

  Tensor run() const {
    const Expr term = term_of(product_.elements, should_copy_left() ? copied_left() : product_.left_factor,
                              should_pack_right() ? packed_right() : product_.right);
    return with_body(product_.tensor, only_where(product_.is_live, term));
  }

 private:
  bool is_large(const Expr& read) const { return bytes_of(read->source) > static_cast<double>(machine_.l1_bytes); }

  // The axes before the columns that an operand depends on.
  Indices outer_axes_of(const Expr& read) const {
    Indices axes;
    for (const Index& axis : product_.axes(0, product_.first_column)) {
      if ((read->axes & axis.axes()) != 0) axes.push_back(axis);
    }
    return axes;
  }

  // Across its rows, each term is in a cache line of its own. Windows overlap, and so are never copied.
  bool should_copy_left() const {
    const int64_t copied = points_of(joined({outer_axes_of(product_.left), product_.terms(), product_.group()}));
    return product_.left_stride != 1 && is_large(product_.left) && points_of(product_.columns()) >= 4 * kLeastReuse &&
           copied <= typical(element_count(product_.left->source.shape()));
  }

  Expr copied_left() const {
    const Indices axes = joined({outer_axes_of(product_.left), product_.terms(), product_.group()});
    return map(extents_of(axes),
               [&](const Indices& i) { return Rewriter({.leaf = replacing(axes, i)})(product_.left_factor); })(axes);
  }

  bool should_pack_right() const {
    const int panel = panel_of(product_, machine_);
    const std::optional<RightStrides> steps = right_strides(product_, panel);
    if (!steps) return true;
    if (steps->term == panel) return false;
    // Short rows are nearly as close together as packed ones. Beside a left operand with gaps, they are as fast.
    constexpr int64_t kShortRowBytes = 512;
    if (product_.left_stride != 1 && !should_copy_left() && points_of(product_.columns()) % panel == 0 &&
        steps->term.is_constant() && steps->term.constant_term() * size_of(product_.elements.right) <= kShortRowBytes)
      return false;
    const int64_t reuse = points_of(product_.axes(0, product_.first_column)) / points_of(outer_axes_of(product_.right));
    return product_.right->source->varies != Varies::kWithCalls || reuse >= kLeastReuse;
  }

  // Panels of whole register tiles, each with its terms in the order in which they are summed.
  Expr packed_right() const {
    const int panel = panel_of(product_, machine_);
    const Indices outer = outer_axes_of(product_.right);
    const Indices terms = product_.terms();
    const Indices group = product_.group();
    const Shape columns = extents_of(product_.columns());
    const Shape shape = joined(
        {extents_of(outer), {ceil_div(element_count(columns), panel)}, extents_of(terms), {panel}, extents_of(group)});

    const Tensor packed = map(shape, [&](Indices i) {
      const auto in_panel = i.end() - 1 - std::ssize(group);
      const Index column = i[outer.size()] * panel + *in_panel;
      i.erase(in_panel);
      i.erase(i.begin() + std::ssize(outer));
      const Indices axes = joined({outer, terms, group, product_.columns()});
      const Indices position =
          Rewriter({.leaf = replacing(axes, joined({i, unflatten(column, columns)}))})(product_.right->indices);
      const Expr inside = holds(element_count(columns) - 1 - column);
      const Tensor& source = product_.right->source;
      const Expr value = owns_right_ ? body_at(source, position, inside) : load(source, position, inside);
      return select(inside, value, 0.0);
    });
    const Index column = flat_offset(product_.columns(), columns);
    return packed(joined({outer, {floor_div(column, panel)}, terms, {floor_mod(column, panel)}, group}));
  }

  const Product& product_;
  const Machine& machine_;
  bool owns_right_;  // Nothing else reads that map, so the copy can compute it.
};

}  // namespace

Graph pack_operands(const Graph& graph, const Machine& machine) {
  HashMap<int> readers = count_readers(graph);
  return rewrite_tensors(graph, [&](const Tensor& tensor, const Tensor& original) {
    const std::optional<Product> product = product_of(tensor);
    if (!product) return tensor;
    const std::optional<Product> before = product_of(original);
    const Tensor& right = product->right->source;
    const bool owns_right = before && readers[before->right->source.hash()] == 1 && right->kind == TensorKind::kMap &&
                            right != product->left->source;
    return Packer(*product, machine, owns_right).run();
  });
}

}  // namespace xlalite::rewrite
