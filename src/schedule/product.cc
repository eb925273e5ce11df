#include "schedule/product.h"

#include <algorithm>
#include <cmath>

#include "ir/rewrite.h"
#include "schedule/cost.h"
#include "schedule/rare_sum.h"
#include "schedule/skinny_product.h"

namespace xlalite::schedule {
namespace {

using namespace ir;

constexpr int64_t kLeastColumns = 3;
constexpr int64_t kLeastTerms = 10;   // Fewer are unrolled.
constexpr int64_t kLeastWork = 1024;  // Multiplications that pay for a call.

// Whether `factor` is `read` where the guard of that holds, and zero elsewhere.
bool is_zero_padded(const Expr& factor, const Expr& read) {
  Expr inside = boolean(true);
  Expr rest = factor;
  for (; rest->op == Op::kSelect && rest->operands[2] == constant(rest.type(), 0); rest = rest->operands[1])
    inside = inside & rest->operands[0];
  return rest == read && inside == read->operands[0];
}

Expr load_in(Expr factor) {
  while (factor->op == Op::kSelect) factor = factor->operands[1];
  return factor;
}

bool find_spatial_runs(Product& product) {
  const Indices& axes = product.tensor->axes;
  int at = product.tensor.rank();
  while (at > 0 && !depends_on(product.left, axes[at - 1])) --at;
  product.first_column = at;
  while (at > 0 && depends_on(product.right, axes[at - 1])) --at;
  product.end_of_rows = at;
  while (at > 0 && !depends_on(product.right, axes[at - 1])) --at;
  product.first_row = at;
  return points_of(product.rows()) > 1 && points_of(product.columns()) >= kLeastColumns;
}

// Whether the terms of each group are neighbours in the left operand.
bool has_whole_groups(const Product& product) {
  return std::ranges::all_of(product.group(), [&](const Index& axis) {
    return axis.as_atom()->extent() == product.elements.terms && product.end_of_depth() > product.tensor.rank() &&
           stride_along(offset_of(product.left), axis) == Index(1) && !depends_on(product.left->operands[0], axis);
  });
}

bool find_depth(Product& product) {
  const Indices& axes = product.tensor->axes;
  const Index offset = offset_of(product.left);
  const Expr& guard = product.left->operands[0];
  int at = product.end_of_depth() - 1;
  std::optional<Index> step = stride_along(offset, axes[at]);
  if (step) step = exact_quotient(*step, product.elements.terms);
  if (!step || step->axes() != 0 || depends_on(guard, axes[at])) return false;
  product.left_stride = *step;
  while (at > product.tensor.rank() && !depends_on(guard, axes[at - 1]) &&
         walked_as_one(axes[at - 1], axes[at], {}, {offset}))
    --at;
  product.first_of_depth = at;
  const Index span = element_count(extents_of(product.depth())) * *step;
  return guard.is_true() ||
         (span.is_constant() && span.constant_term() > 0 && span.constant_term() <= Multiply::kMostZeros);
}

double cycles_per_term(double rows, int vectors, const Costs& costs) {
  return std::max({rows * vectors * costs.operation, (rows + vectors) * costs.load, costs.latency});
}

}  // namespace

int64_t points_of(std::span<const Index> axes) { return typical(element_count(extents_of(axes))); }

std::optional<Product> product_of(const Tensor& tensor) {
  const std::optional<Contraction> contraction = contraction_of(tensor);
  if (!contraction || is_skinny_product(tensor) || is_thin_product(tensor)) return std::nullopt;
  const auto is_plain = [](const Index& extent) { return extent.axes() == 0 && extent != 0; };
  if (!std::ranges::all_of(extents_of(tensor->axes), is_plain) || points_of(reduced_axes(tensor)) < kLeastTerms)
    return std::nullopt;
  for (const Contraction& sides : {*contraction, contraction->transposed()}) {
    const auto stored = [](const Expr& wide) { return wide->op == Op::kCast ? wide->operands[0] : wide; };
    const Expr factor = stored(sides.left);
    const Expr right = stored(sides.right);
    const auto* elements = std::ranges::find_if(kProductElements, [&](const Elements& row) {
      return row.type == tensor.type() && row.left == factor.type() && row.right == right.type();
    });
    if (elements == std::end(kProductElements)) continue;
    Product product{.tensor = tensor,
                    .elements = *elements,
                    .left_factor = factor,
                    .left = load_in(factor),
                    .right = right,
                    .is_live = sides.is_live,
                    .left_stride = 0};
    if (product.left->op != Op::kLoad || product.right->op != Op::kLoad || !product.right->operands[0].is_true() ||
        !is_zero_padded(factor, product.left) || !has_whole_groups(product) || !find_spatial_runs(product) ||
        !find_depth(product))
      continue;
    const int64_t results = points_of(product.rows()) * points_of(product.columns());
    const int64_t terms = points_of(reduced_axes(tensor));
    // Such results fit the registers of a plain loop, whose blocks of terms threads can share.
    constexpr int64_t kFewResults = 16;
    constexpr int64_t kLongSum = 256;
    if (results <= kFewResults && terms >= kLongSum && product.elements.terms == 1) break;
    if (results >= kLeastWork / terms) return product;
  }
  return std::nullopt;
}

bool is_thin_product(const Tensor& tensor) {
  constexpr int64_t kMostTerms = 16384;  // A longer sum must be cut into blocks.
  constexpr int64_t kMostColumns = 8;
  using enum Contraction::Role;
  const std::optional<Contraction> product = contraction_of(tensor);
  if (!product || tensor->body->op != Op::kTerm || !product->multiplies_loads()) return false;
  const auto is_contiguous = [&](const Expr& read) {
    return read->operands[0].is_true() && stride_along(offset_of(read), tensor->axes.back()) == Index(1);
  };
  const Index terms = element_count(extents_of(reduced_axes(tensor)));
  // One dot product for each row needs no stored operand.
  return is_contiguous(product->left) && is_contiguous(product->right) && terms.is_constant() &&
         terms.constant_term() <= kMostTerms && product->axes(kBatch).empty() &&
         points_of(product->axes(kColumn)) <= kMostColumns &&
         product->axes(kDepth).size() + product->axes(kColumn).size() > 1;
}

bool has_own_schedule(const Tensor& tensor) {
  return is_skinny_product(tensor) || is_thin_product(tensor) || product_of(tensor) || rare_sum_of(tensor);
}

int panel_of(const Product& product, const Machine& machine) {
  const int lanes = machine.vector_bytes / size_of(product.tensor.type());
  const auto columns = static_cast<double>(points_of(product.columns()));
  const int64_t all_rows = points_of(product.rows());
  const auto cycles = [&](int vectors) {
    const int rows = static_cast<int>(std::clamp<int64_t>(all_rows, 1, machine.tile_rows(vectors)));
    return std::ceil(columns / (vectors * lanes)) * cycles_per_term(rows, vectors, machine.costs) / rows;
  };
  // The first of equals wins. With 32 registers, wide tiles load least. They also keep the multipliers busy where two
  // threads share four rows.
  const bool prefers_wide = machine.vector_registers >= 32 || all_rows == 2 || all_rows == 4;
  return lanes * (prefers_wide ? std::ranges::min({4, 3, 2, 1}, {}, cycles) : std::ranges::min({2, 3, 1}, {}, cycles));
}

bool uses_each_often(const Product& product, const Expr& operand) {
  constexpr int kLeastUses = 16;
  return iterations_of(product.tensor) >= kLeastUses * bytes_of(operand->source) / size_of(operand.type());
}

std::optional<RightStrides> right_strides(const Product& product, int panel) {
  const Indices terms = product.terms();
  const Indices group = product.group();
  const Index term = flat_offset(terms, extents_of(terms));
  const Index column = flat_offset(product.columns(), extents_of(product.columns()));
  const Index offset = offset_of(product.right);
  const auto is_all_of_it = [&](const Index& part) {
    return std::ranges::none_of(std::span(product.tensor->axes).subspan(product.first_column),
                                [&](const Index& axis) { return ((offset - part).axes() & axis.axes()) != 0; });
  };
  const Index packed_panel = element_count(extents_of(terms)) * panel;
  const auto panel_axis = std::ssize(product.right->indices) - std::ssize(terms) - std::ssize(group) - 2;
  if (panel_axis >= 0) {
    const auto from = static_cast<int>(panel_axis);
    if (tail(product.right->source.shape(), from + 1) == joined({extents_of(terms), {panel}, extents_of(group)}) &&
        tail(product.right->indices, from) ==
            joined({{floor_div(column, panel)}, terms, {floor_mod(column, panel)}, group}))
      return RightStrides{panel, packed_panel};
  }
  const std::optional<Index> step = stride_along(offset, terms.back());
  if (group.empty() && step && step->axes() == 0 && is_all_of_it(term * *step + column))
    return RightStrides{*step, panel};
  return std::nullopt;
}

double product_cycles(const Product& product, std::span<const int64_t> extents, const Machine& machine) {
  const Costs& costs = machine.costs;
  const auto points = [&](int begin, int end) {
    return static_cast<double>(xlalite::element_count(extents.subspan(begin, end - begin)));
  };
  const int element_bytes = size_of(product.tensor.type());
  const int panel = panel_of(product, machine);
  const int vectors = panel * element_bytes / machine.vector_bytes;
  const double rows = points(product.first_row, product.end_of_rows);
  const double columns = points(product.first_column, product.tensor.rank());
  const double blocks = points(product.tensor.rank(), product.first_of_depth);
  const double terms = blocks * points(product.first_of_depth, product.end_of_depth());
  const double tiles = std::ceil(rows / machine.tile_rows(vectors));
  const double chunks = std::ceil(terms / static_cast<double>(machine.tile_depth(vectors)));
  const double per_tile =
      terms * cycles_per_term(rows / tiles, vectors, costs) + (chunks + blocks / 2) * costs.product_tile;

  const double right_elements =
      terms * columns * product.elements.terms * size_of(product.elements.right) / element_bytes;
  const auto far = [&](double elements, double of_bytes) {
    return elements * element_bytes * costs.reread_byte *
           (of_bytes > static_cast<double>(machine.l2_bytes) / 2 ? 1 : 0.25);
  };
  const double tile_cycles = std::ceil(columns / panel) * tiles * per_tile;
  const double right_cycles = stays_in_cache(product.right->source, machine)
                                  ? std::max(right_elements * element_bytes * costs.l2_byte - tile_cycles, 0.0)
                                  : far(right_elements, bytes_of(product.right->source));
  const double cycles = costs.product_call + blocks * rows * costs.product_row + tile_cycles + right_cycles +
                        far(terms * rows, bytes_of(product.left->source)) +
                        far((chunks - 1) * rows * columns, rows * columns * element_bytes);
  return cycles * points(0, product.first_row) * points(product.end_of_rows, product.first_column);
}

}  // namespace xlalite::schedule
