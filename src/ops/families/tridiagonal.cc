// Products and solves with matrices that are given by their three diagonals.
#include "ops/families/small_matrices.h"

namespace xlalite::ops {
namespace {

Results tridiagonal_product(OpContext& op) {
  const Numbers x = Numbers::input(op, 3);
  op.require(x.rank() >= 2, "the shape {} has no matrices", x.shape());
  const int rows = x.rank() - 2;
  for (int place = 0; place < 3; ++place)
    op.require_equal(op.input(place).shape(), joined({batch_shape(x), {1, x.dim(rows)}}), "the shapes of a diagonal");
  return Numbers::map(x.shape(),
                      [&](const Indices& i) {
                        const auto term = [&](int diagonal) {
                          const Index row = i[rows] + 1 - diagonal;
                          const Expr is_inside = within(row, x.dim(rows));
                          const Number product =
                              Numbers::input(op, diagonal)(joined({part(i, 0, rows), {0, i[rows]}})) *
                              x.where(is_inside, with(i, rows, row));
                          return choose(is_inside, product, of_kind(product, 0));
                        };
                        return term(1) + term(2) + term(0);
                      })
      .results();
}

Results tridiagonal_solve(OpContext& op) {
  const Numbers diagonals = Numbers::input(op, 0);
  const Numbers b = Numbers::input(op, 1);
  op.require(b.rank() >= 2, "the shape {} has no matrices", b.shape());
  op.require_equal(diagonals.shape(), joined({batch_shape(b), {3, b.dim(-2)}}), "the shapes of the diagonals");
  if (ir::is_empty(b.shape())) return b.results();
  // The routine factorises the matrix again for each right side. That pays only while they run side by side in cache.
  constexpr int64_t kMostRightSides = 4;
  constexpr int64_t kMostCachedOrder = 4096;
  if (!op.is_standalone() && !op.surely_equal(b.dim(-1), 1) &&
      (b.im || !op.surely_non_negative(min(kMostRightSides - b.dim(-1), kMostCachedOrder - b.dim(-2)))))
    throw KernelIsBetter();
  const Index rows = element_count(batch_shape(b)) * b.dim(-1);
  Axes order = all_axes(b.rank());
  std::swap(order.end()[-2], order.back());
  const auto flipped = [&](const Tensor& part) { return transposed(part, order); };
  const Indices sizes = {b.dim(-2), b.dim(-1), op.attribute<bool>("partial_pivoting", true) ? 1 : 0, rows};
  return call_on_numbers(ir::Routine::kTridiagonal, rows, {b.each(flipped), diagonals}, sizes).each(flipped).results();
}

std::string refuse_perturbation(const graph::Node& node) {
  return node.attribute<bool>("perturb_singular", false) ? "only TensorFlow perturbs a singular matrix" : "";
}

constexpr OpRule kTridiagonalOps[] = {
    {.name = "TridiagonalMatMul",
     .categories = kNoCategory,
     .types = {DType::kF32, DType::kF64},
     .lower = tridiagonal_product,
     .takes_complex = true},
    {.name = "TridiagonalSolve",
     .categories = kNoCategory,
     .types = {DType::kF32, DType::kF64},
     .lower = tridiagonal_solve,
     .refusal = refuse_perturbation,
     .may_call_kernel = true,
     .takes_complex = true},
};

}  // namespace

std::span<const OpRule> tridiagonal_ops() { return kTridiagonalOps; }

}  // namespace xlalite::ops
