// The ops that factorise matrices. Past the orders below, TensorFlow's kernels do that.
#include <cmath>

#include "ops/families/blocked_matrices.h"
#include "ops/families/small_matrices.h"

namespace xlalite::ops {
namespace {

// The number of kernels grows with the order, and so does the time to compile them.
constexpr int64_t kMostBlockedOrder = 2048;

// Only a small order may be open, since each gets a program of its own.
Index compiled_order(OpContext& op, const Index& order, const KernelIsBetter& otherwise = {}) {
  const int64_t most = most_order_of(op.node().op);
  const auto has_elements = [&](const Tensor& input) { return op.assume_elements(input.shape()); };
  if (order == 0 || (!op.is_standalone() && !std::ranges::all_of(op.inputs(), has_elements))) throw KernelIsBetter();
  if (op.is_standalone() && op.assumptions().pin(order) <= most) return op.assumptions().pin(order);
  const int64_t limit = order.is_constant() ? most : std::min(most, kMostUnrolledOrder);
  if (!op.surely_non_negative(limit - order)) throw KernelIsBetter(otherwise);
  return op.assumptions().pin(order);
}

Numbers matrices_at(OpContext& op, int place) {
  op.require(op.input(place).rank() >= 2, "the shape {} has no matrices", op.input(place).shape());
  return Numbers::input(op, place);
}

Numbers with_sizes(OpContext& op, const Numbers& a, const Shape& batch, const Index& rows, const Index& columns) {
  return Numbers::map(joined({batch, {rows, columns}}), [&](const Indices& i) {
    return a(joined({broadcast_position(op, batch_shape(a), batch, i), tail(i, static_cast<int>(batch.size()))}));
  });
}

// The first input, with its order as a constant.
Numbers square_matrices(OpContext& op, const KernelIsBetter& otherwise = {}) {
  const Numbers a = matrices_at(op, 0);
  op.require_equal({a.dim(-2)}, {a.dim(-1)}, "the sides of the matrices");
  const Index order = compiled_order(op, a.dim(-1), otherwise);
  const Numbers fixed = with_sizes(op, a, batch_shape(a), order, order);
  return op.attribute<bool>("adjoint", false) ? adjoint_of(fixed) : fixed;
}

// The second input, with the rows of `a`.
Numbers right_sides_for(OpContext& op, const Numbers& a, const Shape& batch) {
  const Numbers b = matrices_at(op, 1);
  op.require_equal({a.dim(-2)}, {b.dim(-2)}, "the rows of both sides");
  return with_sizes(op, b, batch, a.dim(-2), b.dim(-1));
}

Results triangular_solve(OpContext& op) {
  const Numbers b = matrices_at(op, 1);
  const Shape batch = broadcast_shape(op, {batch_shape(matrices_at(op, 0)), batch_shape(b)});
  const Numbers a = square_matrices(op, {{joined({batch, {b.dim(-2), b.dim(-1)}})}});
  const bool is_lower = op.attribute<bool>("lower", true) != op.attribute<bool>("adjoint", false);
  return triangular_solution(with_sizes(op, a, batch, a.dim(-1), a.dim(-1)), right_sides_for(op, a, batch), is_lower)
      .results();
}

Tensor has_no_factor(const Numbers& factor) {
  return ir::reduce(Op::kOr, batch_shape(factor), {factor.dim(-1)},
                    [&](const Indices& i, const Indices& k) { return equal(factor.re(joined({i, k, k})), 0.0); });
}

// For a matrix that is not positive definite, TensorFlow fills the lower triangle with NaN, or a complex one with 0.
Results cholesky(OpContext& op) {
  const Numbers factor = cholesky_factor(square_matrices(op));
  const Tensor has_failed = has_no_factor(factor);
  return Numbers::map(
             factor.shape(),
             [&](const Indices& i) {
               const Expr filling =
                   select(holds(i.end()[-2] - i.back()), factor.im ? 0 : NAN, ir::constant(factor.re.type(), 0));
               return choose(has_failed(part(i, 0, has_failed.rank())), of_kind(factor(i), filling), factor(i));
             })
      .results();
}

// By the normal equations, of the columns or of the rows, whichever are fewer.
Results least_squares(OpContext& op) {
  const Numbers given = matrices_at(op, 0);
  const Shape batch = batch_shape(given);
  op.require_equal(batch, batch_shape(matrices_at(op, 1)), "the sizes of the batch");
  const bool is_tall = op.is_non_negative(given.dim(-2) - given.dim(-1));
  const Index order = compiled_order(op, given.dim(is_tall ? -1 : -2));
  const Numbers a = with_sizes(op, given, batch, is_tall ? given.dim(-2) : order, is_tall ? order : given.dim(-1));
  const Numbers b = right_sides_for(op, a, batch);
  const Expr penalty = op.input(2, 0)({});
  op.check("the penalty is negative", {}, [&](const Indices&) { return penalty >= 0.0; });
  const Numbers gram = is_tall ? product_of(adjoint_of(a), a) : product_of(a, adjoint_of(a));
  const Numbers factor = cholesky_factor(Numbers::map(gram.shape(), [&](const Indices& i) {
    return gram(i) + of_kind(gram(i), select(within(i.end()[-2] - i.back(), 1), cast(a.re.type(), penalty), 0.0));
  }));
  op.check("a matrix has too low a rank", batch, [&](const Indices& i) { return ~has_no_factor(factor)(i); });
  const Numbers half = triangular_solution(factor, is_tall ? product_of(adjoint_of(a), b) : b, /*is_lower=*/true);
  const Numbers x = triangular_solution(adjoint_of(factor), half, /*is_lower=*/false);
  return (is_tall ? x : product_of(adjoint_of(a), x)).results();
}

// TensorFlow rejects a pivot of 0, and a first one that is NaN. Where it rounds in another way than we do, it is also
// asked about each pivot that is little more than rounding.
Results solved(OpContext& op, const Numbers& a, const Numbers& right_sides) {
  if (ir::is_empty(right_sides.shape())) return right_sides.results();
  const Elimination elimination(a, right_sides);
  const Shape batch = batch_shape(a);
  const int order = static_cast<int>(a.dim(-1).constant_term());
  const bool rounds_otherwise = (a.im || op.is_for_arm()) && !op.is_standalone();
  const auto has_sound_pivots = [&](const Indices& b) {
    Expr is_regular = magnitude(elimination.pivot(0, b[0])) > 0.0;
    for (int k = 1; k < order; ++k) {
      Expr noise = ir::constant(a.re.type(), 0);
      for (int row = 0; row < order && rounds_otherwise; ++row)
        noise = max(noise, magnitude(a(joined({unflatten(b[0], batch), {row, k}}))) *
                               (noise.type() == DType::kF32 ? 0x1p-20 : 0x1p-49));
      is_regular = is_regular & ~(magnitude(elimination.pivot(k, b[0])) <= noise);
    }
    return is_regular;
  };
  if (rounds_otherwise) {
    op.check_ordinary({element_count(batch)}, has_sound_pivots);
  } else {
    op.check("a matrix is singular", {element_count(batch)}, has_sound_pivots);
  }
  return elimination.solution().results();
}

Results solve(OpContext& op) {
  const Numbers a = square_matrices(op);
  op.require_equal(batch_shape(a), batch_shape(matrices_at(op, 1)), "the sizes of the batch");
  return solved(op, a, right_sides_for(op, a, batch_shape(a)));
}

Results invert(OpContext& op) {
  const Numbers a = square_matrices(op);
  return solved(op, a, Numbers::map(a.shape(), [&](const Indices& i) {
                  return of_kind(a(i), cast(a.re.type(), within(i.end()[-2] - i.back(), 1)));
                }));
}

struct Determinants {
  Numbers sign;
  Tensor logarithm;  // Of the magnitude.
};

Determinants determinants_of(OpContext& op) {
  const Numbers a = square_matrices(op);
  const Shape batch = batch_shape(a);
  const Elimination elimination(a, {});
  const Shape members = {element_count(batch)};
  const Index member = ir::axes_of(members)[0];
  Number sign = of_kind(elimination.pivot(0, member), elimination.sign_of_order(member));
  Expr logarithm = like(sign.re, 0);
  for (int k = 0; k < a.dim(-1).constant_term(); ++k) {
    const Number pivot = elimination.pivot(k, member);
    const Expr size = magnitude(pivot);
    sign = sign * (a.im ? choose(is_zero(pivot), pivot, pivot / size)
                        : Number{select(pivot.re > 0.0, 1.0, select(pivot.re < 0.0, -1.0, size))});
    logarithm = logarithm + log(size);
  }
  const auto in_batch = [&](const Expr& value) { return reshaped(filled(members, value), batch); };
  return {{in_batch(sign.re), a.im ? in_batch(sign.im) : Tensor()}, in_batch(logarithm)};
}

Results log_determinant(OpContext& op) {
  const auto [sign, logarithm] = determinants_of(op);
  if (!sign.im) return {sign.re, logarithm};
  return {sign.re, sign.im, logarithm, filled(logarithm.shape(), ir::constant(logarithm.type(), 0))};
}

// As in TensorFlow, no product of pivots can overflow on the way.
Results determinant(OpContext& op) {
  const Determinants parts = determinants_of(op);
  return Numbers::map(parts.sign.shape(), [&](const Indices& i) { return parts.sign(i) * exp(parts.logarithm(i)); })
      .results();
}

std::string refuse_orthogonal_decomposition(const graph::Node& node) {
  return node.attribute<bool>("fast", true) ? "" : "fast=False needs an orthogonal decomposition";
}

constexpr OpRule factorisation(std::string_view name, Results (*lower)(OpContext&),
                               decltype(OpRule::refusal) refusal = nullptr) {
  return {.name = name,
          .categories = kNoCategory,
          .types = {DType::kF32, DType::kF64},
          .lower = lower,
          .refusal = refusal,
          .may_call_kernel = true,
          .takes_complex = true};
}

constexpr OpRule kLinearAlgebraOps[] = {
    factorisation("Cholesky", cholesky),
    factorisation("LogMatrixDeterminant", log_determinant),
    factorisation("MatrixDeterminant", determinant),
    with_rare_values(factorisation("MatrixInverse", invert)),
    with_rare_values(factorisation("MatrixSolve", solve)),
    factorisation("MatrixSolveLs", least_squares, refuse_orthogonal_decomposition),
    factorisation("MatrixTriangularSolve", triangular_solve),
};

}  // namespace

int64_t most_order_of(std::string_view op) {
  return op == "Cholesky" || op == "MatrixSolveLs" || op == "MatrixTriangularSolve" ? kMostBlockedOrder
                                                                                    : kMostPivotedOrder;
}

std::span<const OpRule> linear_algebra_ops() { return kLinearAlgebraOps; }

}  // namespace xlalite::ops
