#include <algorithm>

#include "ir/rewrite.h"
#include "rewrite/decoding.h"
#include "rewrite/passes.h"
#include "schedule/cost.h"
#include "schedule/product.h"
#include "schedule/skinny_product.h"

namespace xlalite::rewrite {
namespace {

using namespace ir;
using namespace schedule;

constexpr int64_t kLeastRun = 32;  // Elements along the vectors.
constexpr int64_t kLeastSteps = 4;
constexpr int64_t kMostSteps = 1024;  // Their terms are added one after another.

AxisSet set_of(const Indices& axes) {
  AxisSet set = 0;
  for (const Index& axis : axes) set |= axis.axes();
  return set;
}

// A contraction of a few rows with a large matrix, which is its right factor.
std::optional<Contraction> with_few_rows(const Tensor& tensor, const Machine& machine) {
  using enum Contraction::Role;
  const std::optional<Contraction> found = contraction_of(tensor);
  const auto is_fixed = [](const Index& extent) { return extent.is_constant() && extent != 0; };
  if (!found || !found->multiplies_loads() || !found->left->operands[0].is_true() ||
      !found->right->operands[0].is_true() || !std::ranges::all_of(extents_of(tensor->axes), is_fixed) ||
      !found->axes(kBatch).empty())
    return std::nullopt;
  for (const Contraction& sides : {*found, found->transposed()}) {
    const int64_t elements = points_of(joined({sides.axes(kColumn), sides.axes(kDepth)}));
    // A matrix has no element twice, as the windows of an image have.
    if (sides.axes(kOther).empty() && points_of(sides.axes(kRow)) <= kMostSkinnyRows && elements >= machine.l1_bytes &&
        element_count(sides.right->source.shape()) == elements)
      return sides;
  }
  return std::nullopt;
}

// The small factor, behind its reshapes. Integers stay narrow.
Expr stored_left(const Expr& read) {
  const Tensor source = viewed_by(read->source);
  const Indices position = reshape_position(read->indices, read->source.shape(), source.shape());
  const bool widens = source->kind == TensorKind::kMap && is_integer(read.type()) && source->body->op == Op::kCast &&
                      source->body->operands[0]->op == Op::kLoad && is_integer(source->body->operands[0].type());
  if (!widens) return source(position);
  const Expr narrow = body_at(source, position);
  return narrow->op == Op::kCast ? cast(read.type(), stored_left(narrow->operands[0])) : narrow;
}

// A sum of left * right, where the right decodes a stored matrix.
class SkinnyBuilder {
 public:
  SkinnyBuilder(const Tensor& product, const Machine& machine)
      : product_(product), machine_(machine), right_(product->body->operands[1]) {
    const std::vector<Expr> reads = loads_in(right_);
    matrix_ = std::ranges::max(reads, {}, [](const Expr& read) { return bytes_of(read->source); });
    for (int place = 0; const Index& axis : product->axes) {
      const bool moves_in_matrix = (offset_of(matrix_).axes() & axis.axes()) != 0;
      if (place++ >= product.rank()) {
        (moves_in_matrix ? depth_ : depth_fields_).push_back(axis);
      } else {
        (moves_in_matrix ? columns_ : depends_on(right_, axis) ? fields_ : rows_).push_back(axis);
      }
    }
    // In the order of memory, so that the axes of each kind can be walked as one.
    const auto stride = [&](const Index& axis) { return typical(stride_along(offset_of(matrix_), axis).value_or(0)); };
    for (Indices* axes : {&columns_, &depth_}) std::ranges::stable_sort(*axes, std::greater(), stride);
  }

  // Null if it is no skinny product.
  Tensor run() const {
    if (points_of(rows_) > kMostSkinnyRows || points_of(fields_) > kMostFields ||
        points_of(depth_fields_) > kMostFields)
      return {};
    const auto runs_along_depth = [&](const Expr& read) { return is_contiguous(read, depth_); };
    const std::vector<Expr> reads = loads_in(right_);
    if (!has_fields() && points_of(depth_) >= kLeastRun && points_of(depth_) <= kMostSteps * kLeastRun &&
        points_of(columns_) >= kLeastRun && std::ranges::all_of(reads, runs_along_depth))
      return dots();
    if (points_of(columns_) < kLeastRun || points_of(depth_) < kRunsOfACore * kLeastSteps) return {};
    const auto can_sweep = [&](const Expr& read) { return is_contiguous(read, columns_) || can_be_laid_out(read); };
    return std::ranges::all_of(reads, can_sweep) ? sweep() : Tensor();
  }

 private:
  // Whether the load walks these axes as one with a stride of 1, or not at all.
  static bool is_contiguous(const Expr& read, const Indices& axes) {
    const Index offset = offset_of(read);
    return (offset.axes() & set_of(axes)) == 0 ||
           ((offset - flat_offset(axes, extents_of(axes))).axes() & set_of(axes)) == 0;
  }

  bool has_fields() const { return !fields_.empty() || !depth_fields_.empty(); }
  AxisSet across() const { return set_of(joined({fields_, columns_})); }

  // Only a weight pays for a copy.
  bool can_be_laid_out(const Expr& read) const {
    AxisSet moved = 0;
    for (const Index& index : read->indices) {
      if ((index.axes() & across()) == 0) continue;
      if ((index.axes() & ~across()) != 0 || index.reads_data()) return false;
      moved |= index.axes();
    }
    const Expr& guard = read->operands[0];
    return read->source->varies != Varies::kWithCalls && (guard->axes & moved) == 0 && !guard->reads_data &&
           (guard.is_true() || (moved & set_of(columns_)) != 0);
  }

  // Reads a copy in which the columns lie together. A small one, of scales or zero points, is widened too.
  Expr laid_out(const Expr& read, DType type) const {
    Indices kept;
    Shape shape;
    for (int axis = 0; axis < read->source.rank(); ++axis) {
      if ((read->indices[axis].axes() & across()) != 0) continue;
      kept.push_back(read->indices[axis]);
      shape.push_back(read->source.dim(axis));
    }
    Indices moved;
    std::ranges::copy_if(joined({fields_, columns_}), std::back_inserter(moved),
                         [&](const Index& axis) { return (offset_of(read).axes() & axis.axes()) != 0; });
    const Tensor copy = map(joined({shape, extents_of(moved)}), [&](const Indices& i) {
      Indices position = Rewriter({.leaf = replacing(moved, tail(i, static_cast<int>(kept.size())))})(read->indices);
      for (int axis = 0, next = 0; axis < read->source.rank(); ++axis) {
        if ((read->indices[axis].axes() & across()) == 0) position[axis] = i[next++];
      }
      return cast(type, read->source(position));
    });
    return load(copy, joined({kept, moved}), read->operands[0]);
  }

  Expr right_for_sweep() const {
    const auto is_table = [&](const Expr& read) {
      return read->op == Op::kLoad && bytes_of(read->source) * 8 <= bytes_of(matrix_->source) &&
             (read->axes & set_of(columns_)) != 0 && can_be_laid_out(read);
    };
    const auto widen = [&](const Expr& node) {
      return node->op == Op::kCast && is_float(node.type()) && is_table(node->operands[0])
                 ? laid_out(node->operands[0], node.type())
                 : node;
    };
    const auto lay_out = [&](const Tensor& source, const Indices& position, const Expr& guard) {
      const Expr read = load(source, position, guard);
      return read->op != Op::kLoad || is_contiguous(read, columns_) ? read : laid_out(read, read.type());
    };
    return Rewriter({.load = lay_out})(Rewriter({.node = widen})(right_));
  }

  Expr term_at(const Expr& right, const Indices& row_field_column, const Index& depth_field, const Index& k) const {
    const auto places = [](const Index& flat, const Indices& axes) { return unflatten(flat, extents_of(axes)); };
    const Indices position =
        joined({places(row_field_column[0], rows_), places(row_field_column[1], fields_),
                places(row_field_column[2], columns_), places(depth_field, depth_fields_), places(k, depth_)});
    Rewriter moved({.leaf = replacing(joined({rows_, fields_, columns_, depth_fields_, depth_}), position)});
    return apply(Op::kTerm, {moved(stored_left(product_->body->operands[0])), moved(with_plain_fields(right))});
  }

  // The row, the field and the column of an element of the product.
  Indices place_of(const Indices& i) const {
    Rewriter moved({.leaf = replacing(std::span(product_->axes).first(product_.rank()), i)});
    const auto flat = [&](const Indices& axes) { return flat_offset(moved(axes), extents_of(axes)); };
    return {flat(rows_), flat(fields_), flat(columns_)};
  }

  Tensor dots() const {
    const auto term = [&](const Indices& i, const Indices& k) { return term_at(right_, {i[1], 0, i[0]}, 0, k[1]); };
    const Tensor sums = reduce(Op::kAdd, {points_of(columns_), points_of(rows_)}, {1, points_of(depth_)}, term);
    return map(product_.shape(), [&](const Indices& i) { return sums({place_of(i)[2], place_of(i)[0]}); });
  }

  // Threads share the depth, since a part of each row would not be contiguous. Where there are many strips of columns,
  // those are enough.
  int64_t chunks_for(int64_t steps) const {
    constexpr int64_t kTasksOfACore = 4;
    const int64_t columns = points_of(columns_);
    const int64_t sum_bytes = points_of(joined({rows_, fields_})) * size_of(product_.type());
    const int64_t strips = divided_up(columns, strip_of_sweep(columns, sum_bytes, has_fields(), machine_));
    const int64_t cores = machine_.cores;
    const int64_t wanted = std::min({cores, divided_up(cores * kTasksOfACore, strips), steps / kLeastSteps});
    return divided_up(steps, wanted * kMostSteps) * wanted;
  }

  Tensor sweep() const {
    const int64_t depth = points_of(depth_);
    const int64_t steps = depth / kRunsOfACore;
    const int64_t each = divided_up(steps, chunks_for(steps));
    const Shape shape = {ceil_div(steps, each), points_of(rows_), points_of(fields_), points_of(columns_)};
    const Index first = axes_of(shape)[0] * each;
    const Expr right = right_for_sweep();
    const Tensor parts = reduce(Op::kAdd, shape, {kRunsOfACore, points_of(depth_fields_), min(each, steps - first)},
                                [&](const Indices& i, const Indices& k) {
                                  // Neighbouring rows of fields share their scales.
                                  const Index step = first + k[2];
                                  return term_at(right, tail(i, 1), k[1],
                                                 has_fields() ? step * kRunsOfACore + k[0] : k[0] * steps + step);
                                });
    Tensor total = reduce(Op::kAdd, product_.shape(), {shape[0]},
                          [&](const Indices& i, const Indices& chunk) { return parts(joined({chunk, place_of(i)})); });
    if (depth % kRunsOfACore == 0) return total;
    const Tensor rest = reduce(Op::kAdd, product_.shape(), {points_of(depth_fields_), depth % kRunsOfACore},
                               [&](const Indices& i, const Indices& k) {
                                 const Expr term = term_at(right, place_of(i), k[0], steps * kRunsOfACore + k[1]);
                                 return term->op == Op::kTerm ? term->operands[0] * term->operands[1] : term;
                               });
    return map(product_.shape(), [&](const Indices& i) { return total(i) + rest(i); });
  }

  Tensor product_;
  const Machine& machine_;
  Expr right_;
  Expr matrix_;  // The load of the largest tensor.
  // The axes of the product, by their roles.
  Indices rows_;
  Indices fields_;
  Indices columns_;
  Indices depth_fields_;
  Indices depth_;
};

// The decoding that reads the fewest bytes. Of equals, a weight takes the least work, since what that reads is
// computed once. Then the last wins, which needs no copy.
Tensor as_skinny_product(const Contraction& product, const Machine& machine) {
  std::vector<Expr> decodings = decodings_of(product.right);
  const bool is_weight = decodings[0]->source->varies != Varies::kWithCalls;
  std::ranges::reverse(decodings);
  std::ranges::stable_sort(decodings, {}, [&](const Expr& right) {
    return std::pair(bytes_behind(right), is_weight ? cost_of(std::span(&right, 1)) : 0);
  });
  for (const Expr& right : decodings) {
    const Tensor decoding = with_simple_axes(with_body(product.tensor, product.left * right));
    if (decoding->body->op != Op::kMul || decoding->body->operands[0]->op != Op::kLoad ||
        !decoding->body->operands[1]->reads_data)
      continue;
    if (Tensor skinny = SkinnyBuilder(decoding, machine).run()) return skinny;
  }
  return product.tensor;
}

}  // namespace

Graph find_skinny_products(const Graph& graph, const Machine& machine) {
  HashSet matrices;
  double bytes = 0;
  for (const Tensor& tensor : tensors_in_order(graph)) {
    const std::optional<Contraction> product = with_few_rows(tensor, machine);
    if (product && matrices.insert(product->right->source.hash())) bytes += bytes_of(product->right->source);
  }
  if (matrices.empty()) return graph;
  // While the matrices stay in the caches, the micro-kernel is faster for two rows or more.
  constexpr int64_t kCachedBytes = 16 << 20;
  const bool are_in_memory = bytes > static_cast<double>(std::min(kCachedBytes, 32 * machine.l2_bytes));
  return rewrite_tensors(graph, [&](const Tensor& tensor, const Tensor&) {
    const std::optional<Contraction> product = with_few_rows(tensor, machine);
    return product && (are_in_memory || !product_of(with_simple_axes(tensor))) ? as_skinny_product(*product, machine)
                                                                               : tensor;
  });
}

}  // namespace xlalite::rewrite
