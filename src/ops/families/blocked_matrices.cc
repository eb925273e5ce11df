#include "ops/families/blocked_matrices.h"

#include "ops/families/small_matrices.h"

namespace xlalite::ops {
namespace {

// A routine multiplies at a fifth of a product's speed, and each block costs a few kernels.
int64_t block_for(int64_t order) { return order <= 128 ? 16 : 32; }

int64_t first_half(int64_t order, int64_t block) { return (order + block - 1) / block / 2 * block; }

struct Span {
  Index begin;
  Index end;
};

Numbers block_of(const Numbers& a, const Span& rows, const Span& columns) {
  return Numbers::map(joined({batch_shape(a), {rows.end - rows.begin, columns.end - columns.begin}}), [&](Indices i) {
    i.end()[-2] = i.end()[-2] + rows.begin;
    i.back() = i.back() + columns.begin;
    return a(i);
  });
}

Numbers minus(const Numbers& a, const Numbers& b) {
  return Numbers::map(a.shape(), [&](const Indices& i) { return a(i) - b(i); });
}

// Along the axis that lies `back` from the end. A null `second` stands for `zeros` of them.
Numbers beside(const Numbers& first, const Numbers& second, int back, const Index& zeros = 0) {
  const int axis = first.rank() - back;
  const Index& border = first.dim(axis);
  return Numbers::map(
      with(first.shape(), axis, border + (second.re ? second.dim(axis) : zeros)), [&](const Indices& i) {
        const Expr is_first = holds(border - 1 - i[axis]);
        const Number own = first.where(is_first, i);
        return choose(
            is_first, own,
            second.re ? second.where(holds(i[axis] - border), with(i, axis, i[axis] - border)) : of_kind(own, 0));
      });
}

Numbers blocked_solution(const Numbers& a, const Numbers& b, bool is_lower, int64_t block) {
  const int64_t order = a.dim(-1).constant_term();
  if (order <= block)
    return call_on_numbers(ir::Routine::kSubstitute, element_count(batch_shape(b)) * order, {b, a},
                           {order, b.dim(-1), is_lower ? 1 : 0});
  const Span top = {0, first_half(order, block)};
  const Span bottom = {top.end, order};
  const Span& first = is_lower ? top : bottom;
  const Span& second = is_lower ? bottom : top;
  const Span all = {0, b.dim(-1)};
  const Numbers known = blocked_solution(block_of(a, first, first), block_of(b, first, all), is_lower, block);
  const Numbers rest = minus(block_of(b, second, all), product_of(block_of(a, second, first), known));
  const Numbers other = blocked_solution(block_of(a, second, second), rest, is_lower, block);
  return is_lower ? beside(known, other, 2) : beside(other, known, 2);
}

Numbers blocked_factor(const Numbers& a, int64_t block) {
  const int64_t order = a.dim(-1).constant_term();
  if (order <= block) return call_on_numbers(ir::Routine::kCholesky, element_count(batch_shape(a)), {a}, {order});
  const Span top = {0, first_half(order, block)};
  const Span bottom = {top.end, order};
  const Numbers first = blocked_factor(block_of(a, top, top), block);
  const Numbers across = blocked_solution(first, adjoint_of(block_of(a, bottom, top)), /*is_lower=*/true, block);
  const Numbers below = adjoint_of(across);
  const Numbers second = blocked_factor(minus(block_of(a, bottom, bottom), product_of(below, across)), block);
  return beside(beside(first, {}, 1, order - top.end), beside(below, second, 1), 2);
}

}  // namespace

Numbers adjoint_of(const Numbers& matrices) {
  const auto flipped = [](Indices items) {
    std::swap(items.end()[-2], items.back());
    return items;
  };
  return Numbers::map(flipped(matrices.shape()), [&](const Indices& i) { return conjugate(matrices(flipped(i))); });
}

Numbers product_of(const Numbers& a, const Numbers& b) {
  const int last = a.rank() - 1;
  const Shape shape = with(a.shape(), last, b.dim(-1));
  const auto real = [&](const Tensor& x, const Tensor& y) {
    return ir::reduce(Op::kAdd, shape, {a.dim(-1)}, [&](const Indices& i, const Indices& k) {
      return ir::apply(Op::kTerm, {x(with(i, last, k[0])), y(with(i, last - 1, k[0]))});
    });
  };
  if (!a.im) return {real(a.re, b.re)};
  return Numbers::map(shape, [&](const Indices& i) {
    return Number{real(a.re, b.re)(i) - real(a.im, b.im)(i), real(a.re, b.im)(i) + real(a.im, b.re)(i)};
  });
}

Numbers cholesky_factor(const Numbers& a) {
  const int64_t order = a.dim(-1).constant_term();
  return order <= kMostUnrolledOrder ? small_cholesky(a) : blocked_factor(a, block_for(order));
}

Numbers triangular_solution(const Numbers& a, const Numbers& b, bool is_lower) {
  const int64_t order = a.dim(-1).constant_term();
  // Unrolled code has its vectors along the batch, so it would transpose long rows and turn them back.
  constexpr int64_t kLongRow = 256;
  const bool has_long_rows = ir::example(b.dim(-1)) >= kLongRow && ir::example(element_count(batch_shape(b))) > 1;
  if (order <= kMostUnrolledOrder && !has_long_rows) return small_triangular_solve(a, b, is_lower);
  // Each level of blocks is another pass over the right sides, which is dear once they outgrow the cache.
  constexpr int64_t kCachedElements = 1 << 18;
  const bool is_wide = ir::example(element_count(b.shape())) > kCachedElements && ir::example(b.dim(-1)) > 16 * order;
  return blocked_solution(a, b, is_lower, is_wide ? 64 : block_for(order));
}

}  // namespace xlalite::ops
