#include "ops/families/small_matrices.h"

namespace xlalite::ops {
namespace {

// The rows of a batch of matrices, each of the shape [columns, batch].
using Rows = std::vector<Numbers>;

Rows rows_of(const Numbers& matrices, bool is_transposed = false) {
  const Shape batch = batch_shape(matrices);
  Rows rows;
  for (int row = 0; row < matrices.dim(-2).constant_term(); ++row) {
    rows.push_back(Numbers::map({matrices.dim(-1), element_count(batch)}, [&](const Indices& i) {
      return matrices(joined({unflatten(i[1], batch), is_transposed ? Indices{i[0], row} : Indices{row, i[0]}}));
    }));
  }
  return rows;
}

Numbers matrices_of(const Rows& rows, const Shape& batch, bool is_transposed = false) {
  return Numbers::map(joined({batch, {std::ssize(rows), rows[0].dim(0)}}), [&](const Indices& i) {
    const Indices at = {i.end()[is_transposed ? -2 : -1], flat_offset(std::span(i).first(batch.size()), batch)};
    Number element = rows[0](at);
    for (int row = 1; row < std::ssize(rows); ++row)
      element = choose(holds(i.end()[is_transposed ? -1 : -2] - row), rows[row](at), element);
    return element;
  });
}

// Divides by one element of a row. A complex quotient is long, so all columns share a reciprocal.
Number over_element(const Number& x, const Numbers& row, int column, const Index& member) {
  if (!x.im) return x / row({column, member});
  return x *
         Numbers::map({row.dim(1)}, [&](const Indices& b) { return of_kind(x, 1) / row({column, b[0]}); })({member});
}

Rows substituted(const Rows& a, Rows x, bool is_lower, const Index& first_column = 0) {
  const int order = static_cast<int>(x.size());
  const auto nth = [&](int step) { return is_lower ? step : order - 1 - step; };
  for (int step = 0; step < order; ++step) {
    const int row = nth(step);
    x[row] = Numbers::map({x[row].dim(0) - first_column, x[row].dim(1)}, [&](const Indices& i) {
      Number rest = x[row]({i[0] + first_column, i[1]});
      for (int done = 0; done < step; ++done) rest = rest - a[row]({nth(done), i[1]}) * x[nth(done)](i);
      return over_element(rest, a[row], row, i[1]);
    });
  }
  return x;
}

}  // namespace

Numbers small_cholesky(const Numbers& a) {
  const Rows given = rows_of(a, /*is_transposed=*/true);
  Rows columns;
  for (int j = 0; j < std::ssize(given); ++j) {
    const auto rest = [&](const Index& row, const Index& member) {
      std::optional<Number> sum;
      for (const Numbers& column : columns) {
        const Number term = column({row, member}) * conjugate(column({j, member}));
        sum = sum ? *sum + term : term;
      }
      return sum ? given[j]({row, member}) - *sum : given[j]({row, member});
    };
    const Tensor pivot = ir::map({given[j].dim(1)},
                                 [&](const Indices& b) { return ir::apply(Op::kSqrt, {max(rest(j, b[0]).re, 0.0)}); });
    columns.push_back(Numbers::map(given[j].shape(), [&](const Indices& i) {
      const Number below = rest(i[0], i[1]) / pivot({i[1]});
      return choose(holds(i[0] - j - 1), below, of_kind(below, select(holds(i[0] - j), pivot({i[1]}), 0.0)));
    }));
  }
  return matrices_of(columns, batch_shape(a), /*is_transposed=*/true);
}

Numbers small_triangular_solve(const Numbers& a, const Numbers& b, bool is_lower) {
  return matrices_of(substituted(rows_of(a), rows_of(b), is_lower), batch_shape(a));
}

Elimination::Elimination(const Numbers& a, const Numbers& right_sides)
    : batch_(batch_shape(a)), rows_(rows_of(a)), sign_(filled({element_count(batch_)}, ir::constant(a.re.type(), 1))) {
  const int order = static_cast<int>(rows_.size());
  for (size_t row = 0; const Numbers& right : right_sides.re ? rows_of(right_sides) : Rows()) {
    rows_[row] = Numbers::map({order + right.dim(0), right.dim(1)}, [&](const Indices& i) {
      const Expr is_right = holds(i[0] - order);
      return choose(is_right, right.where(is_right, {i[0] - order, i[1]}),
                    rows_[row].where(holds(order - 1 - i[0]), i));
    });
    ++row;
  }
  for (int column = 0; column + 1 < order; ++column) eliminate(column);
}

void Elimination::eliminate(int column) {
  const int order = static_cast<int>(rows_.size());
  const Shape& members = Shape(sign_.shape());
  const Numbers first = rows_[column];
  const Tensor chosen = ir::map(members, [&](const Indices& b) {
    Expr best = magnitude(first({column, b[0]}));
    Expr place = like(best, column);
    for (int row = column + 1; row < order; ++row) {
      const Expr size = magnitude(rows_[row]({column, b[0]}));
      place = select(size > best, row, place);
      best = select(size > best, size, best);
    }
    return place;
  });
  const Numbers top = rows_[column] = Numbers::map(first.shape(), [&](const Indices& i) {
    Number element = first(i);
    for (int row = column + 1; row < order; ++row) element = choose(equal(chosen({i[1]}), row), rows_[row](i), element);
    return element;
  });
  for (int row = column + 1; row < order; ++row) {
    const auto swapped = [&](const Indices& i) { return choose(equal(chosen({i[1]}), row), first(i), rows_[row](i)); };
    const Numbers factor = Numbers::map(members, [&](const Indices& b) {
      const Number own = swapped({column, b[0]});
      return choose(is_zero(top({column, b[0]})), own, over_element(own, top, column, b[0]));
    });
    rows_[row] = Numbers::map(top.shape(), [&](const Indices& i) { return swapped(i) - factor({i[1]}) * top(i); });
  }
  sign_ = ir::map(members, [&](const Indices& b) { return select(equal(chosen(b), column), sign_(b), -sign_(b)); });
}

Numbers Elimination::solution() const {
  return matrices_of(substituted(rows_, rows_, /*is_lower=*/false, std::ssize(rows_)), batch_);
}

}  // namespace xlalite::ops
