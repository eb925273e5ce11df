// Factorisations of small matrices, unrolled into maps with the batch innermost. Larger ones are TensorFlow's, and so
// is any input that is singular, indefinite or not finite.
#include <cmath>

#include "ops/core/helpers.h"

namespace xlalite::ops {
namespace {

// The code grows with the square of the order.
constexpr int64_t kMostTriangular = kMostSmallOrder;
constexpr int64_t kMostPivoted = 8;

// The rows of a batch of matrices, each of the shape [columns, batch].
using Rows = std::vector<Tensor>;

Shape batch_shape(const Tensor& matrices) { return part(matrices.shape(), 0, matrices.rank() - 2); }

int order_of_matrices(OpContext& op, int64_t most) {
  const Tensor& a = op.input(0);
  for (const Tensor& input : op.inputs()) op.require(input.rank() >= 2, "the shape {} has no matrices", input.shape());
  op.require_equal({a.shape().end()[-2]}, {a.shape().back()}, "the sides of the matrices");
  op.require_equal({a.shape().back()}, {op.inputs().back().shape().end()[-2]}, "the rows of both sides");
  const bool is_empty =
      std::ranges::any_of(op.inputs(), [](const Tensor& input) { return ir::is_empty(input.shape()); });
  if ((is_empty && (!op.is_standalone() || a.shape().back() == 0)) || !op.is_non_negative(most - a.shape().back()))
    throw KernelIsBetter();
  return static_cast<int>(op.assumptions().pin(a.shape().back()));
}

Rows rows_of(OpContext& op, const Tensor& matrices, const Shape& batch, int count, bool is_transposed = false) {
  Rows rows;
  for (int row = 0; row < count; ++row) {
    rows.push_back(ir::map({matrices.shape().back(), element_count(batch)}, [&](const Indices& i) {
      const Indices at = broadcast_position(op, batch_shape(matrices), batch, unflatten(i[1], batch));
      return matrices(joined({at, is_transposed ? Indices{i[0], row} : Indices{row, i[0]}}));
    }));
  }
  return rows;
}

Tensor matrices_of(const Rows& rows, const Shape& batch, bool is_transposed = false) {
  return ir::map(joined({batch, {std::ssize(rows), rows[0].dim(0)}}), [&](const Indices& i) {
    const Indices at = {i.end()[is_transposed ? -2 : -1], flat_offset(std::span(i).first(batch.size()), batch)};
    Expr element = rows[0](at);
    for (size_t row = 1; row < rows.size(); ++row)
      element = select(holds(i.end()[is_transposed ? -1 : -2] - static_cast<int64_t>(row)), rows[row](at), element);
    return element;
  });
}

Expr is_finite_number(const Expr& x) { return abs(x) < INFINITY; }

// `a` is lower triangular, or else upper. What it has on the other side is not read.
Rows substituted(const Rows& a, Rows x, bool is_lower, const Index& first_column = 0) {
  const int order = static_cast<int>(x.size());
  const auto nth = [&](int step) { return is_lower ? step : order - 1 - step; };
  for (int step = 0; step < order; ++step) {
    const int row = nth(step);
    x[row] = ir::map({x[row].dim(0) - first_column, x[row].dim(1)}, [&](const Indices& i) {
      Expr rest = x[row]({i[0] + first_column, i[1]});
      for (int done = 0; done < step; ++done) rest = rest - a[row]({nth(done), i[1]}) * x[nth(done)](i);
      return rest / a[row]({row, i[1]});
    });
  }
  return x;
}

Results triangular_solve(OpContext& op) {
  const int order = order_of_matrices(op, kMostTriangular);
  const Tensor& a = op.input(0);
  const Shape batch = broadcast_shape(op, {batch_shape(a), batch_shape(op.input(1))});
  const bool is_lower = op.attribute<bool>("lower", true);
  const bool is_adjoint = op.attribute<bool>("adjoint", false);
  op.check("a matrix is singular or not finite", a.shape(), [&](const Indices& i) {
    const Index depth = (i.end()[-2] - i.back()) * (is_lower ? 1 : -1);
    return holds(-depth - 1) | (is_finite_number(a(i)) & (holds(depth - 1) | not_equal(a(i), 0.0)));
  });
  return matrices_of(substituted(rows_of(op, a, batch, order, is_adjoint), rows_of(op, op.input(1), batch, order),
                                 is_lower != is_adjoint),
                     batch);
}

// What is left of a pivot at this share of its start is rounding, which may have another sign in TensorFlow.
double least_share(DType type) { return type == DType::kF32 ? 0x1p-20 : 0x1p-49; }

Results cholesky(OpContext& op) {
  const int order = order_of_matrices(op, kMostTriangular);
  const Shape batch = batch_shape(op.input(0));
  const Rows given = rows_of(op, op.input(0), batch, order, true);
  Rows columns;
  Rows pivots;
  for (int j = 0; j < order; ++j) {
    const auto rest = [&](const Index& row, const Index& member) {
      Expr sum = given[j]({row, member});
      for (const Tensor& column : columns) sum = sum - column({row, member}) * column({j, member});
      return sum;
    };
    const Tensor& pivot = pivots.emplace_back(
        ir::map({given[j].dim(1)}, [&](const Indices& b) { return ir::apply(Op::kSqrt, {rest(j, b[0])}); }));
    columns.push_back(ir::map(given[j].shape(), [&](const Indices& i) {
      return select(holds(i[0] - j - 1), rest(i[0], i[1]) / pivot({i[1]}), select(holds(i[0] - j), pivot({i[1]}), 0.0));
    }));
  }
  op.check("a matrix is not positive definite", pivots[0].shape(), [&](const Indices& b) {
    Expr is_definite = ir::boolean(true);
    for (int j = 0; j < order; ++j)
      is_definite = is_definite & (pivots[j](b) * pivots[j](b) > given[j]({j, b[0]}) * least_share(op.output_type()));
    return is_definite;
  });
  return matrices_of(columns, batch, true);
}

struct Eliminated {
  Rows rows;    // Upper triangular, in their first columns.
  Tensor sign;  // Of the order of the rows, for each member of the batch.
};

// Gaussian elimination, with the first of the largest elements of a column as its pivot.
Eliminated eliminated(OpContext& op, const Rows& given) {
  const int order = static_cast<int>(given.size());
  const Shape members = {given[0].dim(1)};
  Eliminated result{given, filled(members, ir::constant(given[0].type(), 1))};
  Rows& rows = result.rows;
  for (int k = 0; k + 1 < order; ++k) {
    const Tensor chosen = ir::map(members, [&](const Indices& b) {
      Expr best = abs(rows[k]({k, b[0]}));
      Expr place = like(best, k);
      for (int row = k + 1; row < order; ++row) {
        const Expr size = abs(rows[row]({k, b[0]}));
        place = select(size > best, row, place);
        best = select(size > best, size, best);
      }
      return place;
    });
    const Tensor top = ir::map(rows[k].shape(), [&](const Indices& i) {
      Expr element = rows[k](i);
      for (int row = k + 1; row < order; ++row) element = select(equal(chosen({i[1]}), row), rows[row](i), element);
      return element;
    });
    for (int row = k + 1; row < order; ++row) {
      const auto swapped = [&](const Indices& i) {
        return select(equal(chosen({i[1]}), row), rows[k](i), rows[row](i));
      };
      const Tensor factor = ir::map(members, [&](const Indices& b) { return swapped({k, b[0]}) / top({k, b[0]}); });
      rows[row] = ir::map(top.shape(), [&](const Indices& i) { return swapped(i) - factor({i[1]}) * top(i); });
    }
    rows[k] = top;
    result.sign = ir::map(
        members, [&](const Indices& b) { return select(equal(chosen(b), k), result.sign(b), -result.sign(b)); });
  }
  op.check("a matrix is singular, or nearly so", members, [&](const Indices& b) {
    Expr is_regular = ir::boolean(true);
    for (int k = 0; k < order; ++k) {
      Expr largest = abs(given[0]({k, b[0]}));
      for (const Tensor& row : given) largest = max(largest, abs(row({k, b[0]})));
      is_regular = is_regular & (abs(rows[k]({k, b[0]})) > largest * least_share(largest.type()));
    }
    return is_regular;
  });
  return result;
}

Tensor solved(OpContext& op, int order, const Tensor& right_sides) {
  const Shape batch = batch_shape(op.input(0));
  Rows rows = rows_of(op, op.input(0), batch, order, op.attribute<bool>("adjoint", false));
  for (size_t row = 0; const Tensor& right : rows_of(op, right_sides, batch, order)) {
    rows[row] = ir::map({order + right.dim(0), right.dim(1)}, [&](const Indices& i) {
      const Expr is_right = holds(i[0] - order);
      return select(is_right, load(right, {i[0] - order, i[1]}, is_right), load(rows[row], i, holds(order - 1 - i[0])));
    });
    ++row;
  }
  rows = eliminated(op, rows).rows;
  return matrices_of(substituted(rows, rows, false, order), batch);
}

Results solve(OpContext& op) {
  const int order = order_of_matrices(op, kMostPivoted);
  op.require_equal(batch_shape(op.input(0)), batch_shape(op.input(1)), "the sizes of the batch");
  return solved(op, order, op.input(1));
}

Results invert(OpContext& op) {
  const int order = order_of_matrices(op, kMostPivoted);
  return solved(op, order, ir::map({order, order}, [&](const Indices& i) {
                  return cast(op.output_type(), within(i[0] - i[1], 1));
                }));
}

// The sign of each determinant, and the logarithm of its size.
Results log_determinant(OpContext& op) {
  const int order = order_of_matrices(op, kMostPivoted);
  const Shape batch = batch_shape(op.input(0));
  const Eliminated lu = eliminated(op, rows_of(op, op.input(0), batch, order));
  const auto over_pivots = [&](const Tensor& start, const std::function<Expr(const Expr&, const Expr&)>& fold) {
    return reshaped(ir::map(start.shape(),
                            [&](const Indices& b) {
                              Expr total = start(b);
                              for (int k = 0; k < order; ++k) total = fold(total, lu.rows[k]({k, b[0]}));
                              return total;
                            }),
                    batch);
  };
  return {over_pivots(lu.sign, [](const Expr& sign, const Expr& pivot) { return select(pivot < 0.0, -sign, sign); }),
          over_pivots(filled(lu.sign.shape(), ir::constant(op.output_type(), 0)),
                      [](const Expr& sum, const Expr& pivot) { return sum + log(abs(pivot)); })};
}

// As in TensorFlow, no product of pivots can overflow on the way.
Results determinant(OpContext& op) {
  const Results parts = log_determinant(op);
  return ir::map(parts[0].shape(), [&](const Indices& i) { return parts[0](i) * exp(parts[1](i)); });
}

constexpr OpRule factorisation(std::string_view name, Results (*lower)(OpContext&)) {
  return {.name = name,
          .categories = kNoCategory,
          .types = {DType::kF32, DType::kF64},
          .lower = lower,
          .may_call_kernel = true};
}

constexpr OpRule kLinearAlgebraOps[] = {
    factorisation("Cholesky", cholesky),
    factorisation("LogMatrixDeterminant", log_determinant),
    factorisation("MatrixDeterminant", determinant),
    factorisation("MatrixInverse", invert),
    factorisation("MatrixSolve", solve),
    factorisation("MatrixTriangularSolve", triangular_solve),
};

}  // namespace

std::span<const OpRule> linear_algebra_ops() { return kLinearAlgebraOps; }

}  // namespace xlalite::ops
