// Tells which contractions suit the micro-kernel. Those are called products, and read stored operands.
#pragma once

#include <optional>

#include "ir/contraction.h"
#include "ir/loop.h"
#include "ir/machine.h"

namespace xlalite::schedule {

// A sum of left * right. Its axes come in runs: any that both operands may depend on, the rows (only the left does),
// more of the first kind, the columns (only the right does), the blocks, and the depth, along which the left has one
// stride. If a lane takes several terms, a last axis counts those. It is no part of the depth.
struct Product {
  ir::Indices axes(int begin, int end) const { return part(tensor->axes, begin, end); }
  ir::Indices rows() const { return axes(first_row, end_of_rows); }
  ir::Indices columns() const { return axes(first_column, tensor.rank()); }
  int end_of_depth() const { return static_cast<int>(tensor->axes.size()) - (elements.terms > 1 ? 1 : 0); }
  ir::Indices terms() const { return axes(tensor.rank(), end_of_depth()); }
  ir::Indices depth() const { return axes(first_of_depth, end_of_depth()); }
  ir::Indices group() const { return tail(tensor->axes, end_of_depth()); }

  ir::Tensor tensor;
  ir::Elements elements;
  ir::Expr left_factor;  // `left`, or zero outside its guard.
  ir::Expr left;         // A load.
  ir::Expr right;        // A load with no guard.
  ir::Expr is_live;      // As in ir::Contraction.
  int first_row = 0;
  int end_of_rows = 0;
  int first_column = 0;
  int first_of_depth = 0;
  ir::Index left_stride;  // In groups of terms.
};

// Nothing for other tensors, and for products that plain loops do as well: one row, a few columns or a few terms.
std::optional<Product> product_of(const ir::Tensor& tensor);

// Whether its vectors run along the depth, which both operands have together (rewrite/thin_products.cc).
bool is_thin_product(const ir::Tensor& tensor);

// Whether it is a product, a thin one, a skinny one (skinny_product.h) or a rare sum (rare_sum.h). Passes leave their
// loops and loads alone.
bool has_own_schedule(const ir::Tensor& tensor);

// What a product adds up for one element of each operand.
inline ir::Expr term_of(const ir::Elements& elements, const ir::Expr& left, const ir::Expr& right) {
  return cast(elements.type, left) * cast(elements.type, right);
}

inline ir::Index offset_of(const ir::Expr& read) { return flat_offset(read->indices, read->source.shape()); }

// The typical number of points of some axes.
int64_t points_of(std::span<const ir::Index> axes);

// The columns of the register tile that suits the product.
int panel_of(const Product& product, const ir::Machine& machine);

// How the micro-kernel steps through the right operand, as in ir::Multiply. Nothing if that must be packed first.
struct RightStrides {
  ir::Index term;
  ir::Index panel;
};
std::optional<RightStrides> right_strides(const Product& product, int panel);

// Whether each element of the operand is in so many terms that one more pass over it costs little.
bool uses_each_often(const Product& product, const ir::Expr& operand);

// For one task, in which the axes have these extents.
double product_cycles(const Product& product, std::span<const int64_t> extents, const ir::Machine& machine);

}  // namespace xlalite::schedule
