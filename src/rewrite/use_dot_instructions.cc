#include <algorithm>
#include <ranges>

#include "ir/rewrite.h"
#include "rewrite/passes.h"
#include "schedule/cost.h"
#include "schedule/product.h"

namespace xlalite::rewrite {
namespace {

using namespace ir;
using namespace schedule;

Tensor mapped(const Tensor& source, const std::function<Expr(const Expr&)>& change) {
  return map(source.shape(), [&](const Indices& i) { return change(source(i)); });
}

Tensor with_type(const Tensor& source, DType type) {
  return source.type() == type ? source : mapped(source, [&](const Expr& x) { return cast(type, x); });
}

// The tensor of which this one is a wider copy; or else this one.
Tensor before_widening(const Tensor& tensor) {
  if (tensor->kind != TensorKind::kMap || tensor->body->op != Op::kCast) return tensor;
  const Expr& stored = tensor->body->operands[0];
  if (size_of(stored.type()) >= size_of(tensor.type())) return tensor;
  const bool is_in_place = stored->op == Op::kLoad && reads_in_place(tensor, stored->source);
  return is_in_place ? stored->source : with_body(tensor, stored);
}

// Whether the operand is copied once for all calls, or its elements are used so often that a copy in each call pays.
bool is_worth_a_copy(const Product& product, const Expr& read) {
  return read->source->varies != Varies::kWithCalls || uses_each_often(product, read);
}

// On Zen 5, transposing pairs from beyond the cache takes as long as 230 uses of them save.
bool is_worth_packing_in_pairs(const Product& product, const Machine& machine) {
  constexpr int64_t kLeastRows = 256;
  const Tensor& right = product.right->source;
  const bool is_slow = right->varies == Varies::kWithCalls && bytes_of(right) > static_cast<double>(machine.l2_bytes) &&
                       stride_along(offset_of(product.right), product.terms().back()) == Index(1);
  return is_slow ? points_of(product.axes(0, product.first_column)) >= kLeastRows
                 : is_worth_a_copy(product, product.right);
}

bool is_worth_rounding(const Product& product) {
  constexpr double kLeastWork = 1 << 17;
  return iterations_of(product.tensor) >= kLeastWork && is_worth_a_copy(product, product.left) &&
         is_worth_a_copy(product, product.right);
}

// The place of the one index of the load that is this axis, if the axis covers that side and nothing else has it.
std::optional<int> side_walked_by(const Index& axis, const Expr& read) {
  const auto side = static_cast<int>(std::ranges::find(read->indices, axis) - read->indices.begin());
  const auto walks = [&](const Index& index) { return (index.axes() & axis.axes()) != 0; };
  if (side == read->source.rank() || std::ranges::count_if(read->indices, walks) != 1 ||
      read->source.dim(side) != axis.as_atom()->extent())
    return std::nullopt;
  return side;
}

// The element at `position`, whose index at `side` may lie beyond the end. It is zero there.
Expr element_or_zero(const Tensor& source, const Indices& position, int side) {
  const Expr inside = holds(source.dim(side) - 1 - position[side]);
  return select(inside, load(source, position, inside), 0.0);
}

class Grouper {
 public:
  // The two tensors have the elements of the product's operands, in the types of `elements`.
  Grouper(const Product& product, const Elements& elements, Tensor left, Tensor right)
      : product_(product),
        terms_(elements.terms),
        elements_(elements),
        left_(std::move(left)),
        right_(std::move(right)) {}

  // Null if no axis can be cut into groups.
  Tensor run() const {
    for (const Indices terms = product_.terms(); const Index& axis : terms | std::views::reverse) {
      if (Tensor grouped = along(axis); grouped && product_of(grouped)) return grouped;
    }
    return {};
  }

 private:
  Tensor along(const Index& axis) const {
    constexpr double kLeastGain = 1.3;
    const Index& extent = axis.as_atom()->extent();
    const Index groups = ceil_div(extent, terms_);
    const bool is_whole = exact_quotient(extent, terms_).has_value();
    const bool is_contiguous = is_whole && stride_along(offset_of(product_.left), axis) == Index(1);
    const std::optional<int> left_side = side_walked_by(axis, product_.left);
    const std::optional<int> right_side = side_walked_by(axis, product_.right);
    if (depends_on(product_.left->operands[0], axis) || (!is_contiguous && !left_side) || (!is_whole && !right_side) ||
        static_cast<double>(typical(extent)) < kLeastGain * static_cast<double>(typical(groups)))
      return {};

    const Tensor left = is_contiguous ? left_ : with_terms_last(left_side.value());
    const Tensor right = is_whole ? right_ : with_whole_groups(right_side.value(), groups);
    const int place = axis.as_atom()->id - product_.tensor.rank();
    Shape extents = joined({extents_of(product_.terms()), {terms_}});
    extents[place] = groups;
    const auto term = [&](const Indices& i, Indices k) {
      const Index group = k[place];
      const Index in_group = k.back();
      k.pop_back();
      k[place] = group * terms_ + in_group;
      Rewriter moved({.leaf = replacing(product_.tensor->axes, joined({i, k}))});
      Indices position = moved(product_.left->indices);
      if (!is_contiguous) {
        position[left_side.value()] = group;
        position.push_back(in_group);
      }
      const Expr inside = moved(product_.left->operands[0]);
      return term_of(elements_, select(inside, load(left, position, inside), 0.0),
                     right(moved(product_.right->indices)));
    };
    return with_simple_axes(reduce(Op::kAdd, product_.tensor.shape(), extents, term));
  }

  // A copy of the left operand in which the terms of each group are neighbours.
  Tensor with_terms_last(int side) const {
    Shape shape = joined({left_.shape(), {terms_}});
    shape[side] = ceil_div(shape[side], terms_);
    return map(shape, [&](Indices i) {
      i[side] = i[side] * terms_ + i.back();
      i.pop_back();
      return element_or_zero(left_, i, side);
    });
  }

  Tensor with_whole_groups(int side, const Index& groups) const {
    Shape shape = right_.shape();
    shape[side] = groups * terms_;
    return map(shape, [&](const Indices& i) { return element_or_zero(right_, i, side); });
  }

  const Product& product_;
  int terms_;
  Elements elements_;
  Tensor left_;
  Tensor right_;
};

// The left bytes have had `offset` added, so each sum has that many times the sum of its right operands too much.
Tensor without_offset(const Tensor& sums, const Product& product, int offset) {
  Indices kept;
  std::ranges::copy_if(product.axes(0, product.tensor.rank()), std::back_inserter(kept),
                       [&](const Index& axis) { return depends_on(product.right, axis); });
  const Indices terms = product.terms();
  const Tensor excess = reduce(Op::kAdd, extents_of(kept), extents_of(terms), [&](const Indices& i, const Indices& k) {
    return Rewriter({.leaf = replacing(joined({kept, terms}), joined({i, k}))})(product.right) * offset;
  });
  return map(sums.shape(), [&](const Indices& i) { return sums(i) - excess(kept); });
}

// Null if the operands do not fit those elements.
Tensor with_elements(const Product& product, const Elements& elements, const Tensor& left, const Tensor& right) {
  static constexpr TypeSet kBytes = {DType::kI8, DType::kU8};
  if (elements.type != product.tensor.type() || elements.right != right.type()) return {};
  if (elements.left == left.type() || (elements == kBytePairs && kBytes.contains(left.type())))
    return Grouper(product, elements, with_type(left, elements.left), right).run();
  // The other kind of byte is this one with its highest bit flipped. A border would have no offset.
  if (!kBytes.contains(elements.left) || !kBytes.contains(left.type()) || !product.left->operands[0].is_true())
    return {};
  const Tensor flipped = mapped(left, [&](const Expr& x) { return cast(elements.left, cast(DType::kI32, x) ^ 128); });
  const Tensor sums = Grouper(product, elements, flipped, right).run();
  return sums ? without_offset(sums, product, elements.left == DType::kU8 ? 128 : -128) : sums;
}

Tensor with_dot_instruction(const Tensor& tensor, const Machine& machine) {
  const std::optional<Product> product = product_of(tensor);
  if (!product || product->elements.terms > 1) return tensor;
  Tensor left = before_widening(product->left->source);
  Tensor right = before_widening(product->right->source);
  if (is_float(tensor.type()) && !is_worth_packing_in_pairs(*product, machine)) return tensor;
  const bool is_half = left.type() == DType::kF16 || right.type() == DType::kF16;
  // A lowering writes `term` for the products inside an op that is no product itself, such as a factorisation.
  const bool may_round = machine.rounds_products && tensor->body->op == Op::kMul;
  if (may_round && tensor.type() == DType::kF32 && !is_half && is_worth_rounding(*product)) {
    left = with_type(left, DType::kBF16);
    right = with_type(right, DType::kBF16);
  }
  for (const Elements& elements : kProductElements) {
    const Tensor result = machine.has_dot(elements) ? with_elements(*product, elements, left, right) : Tensor();
    if (result) return through_views(result, machine);
  }
  return tensor;
}

}  // namespace

Graph use_dot_instructions(const Graph& graph, const Machine& machine) {
  return rewrite_tensors(graph,
                         [&](const Tensor& tensor, const Tensor&) { return with_dot_instruction(tensor, machine); });
}

}  // namespace xlalite::rewrite
