// Ops on sparse tensors, which are a matrix of indices, a vector of values and a shape.
#include "ops/families/shared.h"

namespace xlalite::ops {
namespace {

// The place of each entry in the dense tensor, or -1 if it lies outside.
Tensor dense_places(const Tensor& indices, const Shape& shape) {
  return ir::map({indices.dim(0)}, [&](const Indices& k) {
    Expr place = ir::index_value(0);
    Expr is_inside = ir::boolean(true);
    for (int axis = 0; const Index& size : shape) {
      const Expr index = cast(DType::kI64, indices({k[0], axis++}));
      is_inside = is_inside & (index >= 0.0) & (index < index_value(size));
      place = place * index_value(size) + index;
    }
    return select(is_inside, place, -1.0);
  });
}

Tensor checked_places(OpContext& op, const Tensor& indices, const Shape& shape) {
  op.require_equal({indices.dim(1)}, {std::ssize(shape)}, "the length of an index and the rank");
  Tensor places = dense_places(indices, shape);
  op.check(kBadIndex, places.shape(), [&](const Indices& k) { return places(k) >= 0.0; });
  return places;
}

Results sparse_to_dense(OpContext& op) {
  const Tensor& given = op.input(0);
  const Tensor& values = op.input(2);
  op.require(given.rank() <= 2, "the indices have the shape {}", given.shape());
  const Index count = given.rank() > 0 ? given.dim(0) : 1;
  const Shape shape = op.shape(1);
  if (values.rank() > 0) op.require_equal(values.shape(), {count}, "the numbers of values and of indices");
  const Tensor places = checked_places(op, reshaped(given, {count, given.rank() > 1 ? given.dim(1) : 1}), shape);
  if (op.attribute<bool>("validate_indices", true)) {
    op.check("the indices are out of order, or one comes twice", {count},
             [&](const Indices& k) { return places(k) > element_or(places, {k[0] - 1}, ir::index_value(-1)); });
  }
  const auto put = [&](const Indices& i) {
    return ir::apply(Op::kPut,
                     {places({i[2]}), values(values.rank() > 0 ? Indices{i[2]} : Indices()), op.input(3, 0)({})});
  };
  return reshaped(ir::scatter(Op::kPut, {element_count(shape), 1, count}, put), shape);
}

// TensorFlow does not check the indices. It keeps them if the shape stays, and otherwise divides towards zero.
Results sparse_reshape(OpContext& op) {
  const Tensor& indices = op.input(0, 2);
  const Shape from = op.shape(1);
  op.input(2, 1);
  Shape to = op.sizes(2);
  op.require_equal({indices.dim(1)}, {std::ssize(from)}, "the length of an index and the rank");
  Index known = 1;
  Index missing = 0;
  for (const Index& size : to) {
    missing = missing + op.choose(size, 0, 1);
    known = op.assumptions().shortened(known * op.choose(size, size, 1));
    op.require(op.assume_non_negative(size + 1) && op.assume_non_negative(1 - missing), "only one size may be -1");
  }
  op.require(op.assume_non_negative(known - missing), "a size of -1 stands beside one of 0");
  for (Index& size : to) {
    if (!op.surely_non_negative(size)) size = op.choose(size, size, floor_div(element_count(from), max(known, 1)));
    size = op.dimension(size);
  }
  op.require_equal({element_count(from)}, {element_count(to)}, "the numbers of elements");
  const Tensor new_shape = size_tensor(op, DType::kI64, {std::ssize(to)}, to);
  if (from == to) return {indices, new_shape};
  Index is_same = from.size() == to.size() ? 1 : 0;
  for (size_t axis = 0; axis < from.size() && is_same != 0; ++axis)
    is_same = op.assumptions().shortened(is_same * step_at_zero(min(from[axis] - to[axis], to[axis] - from[axis])));
  op.require(op.assume_source({max(op.has_elements(to), is_same)}, {indices.dim(0)}), "an empty tensor has entries");
  const Shape unbounded = to.empty() ? to : with(to, 0, INT32_MAX);
  const Tensor moved = ir::map({indices.dim(0), std::ssize(to)}, [&](const Indices& i) {
    Expr place = ir::index_value(0);
    for (int axis = 0; const Index& size : from) place = place * index_value(size) + indices({i[0], axis++});
    Expr number = ir::index_value(0);
    for (int axis = 0; const Index& index : unflatten(Index::of_value(abs(place)), unbounded))
      number = select(holds(i[1] - axis++), index_value(index), number);
    number = select(place < 0.0, -number, number);
    return is_same == 0 ? number : select(holds(is_same - 1), indices(i), number);
  });
  return {moved, new_shape};
}

// The entries go into the order of their rows, and an empty row gets one in its first column.
Results fill_empty_rows(OpContext& op) {
  const Tensor& indices = op.input(0, 2);
  const Tensor& values = op.input(1, 1);
  const Index& count = values.dim(0);
  op.require_equal(indices.shape(), {count, op.input(2, 1).dim(0)}, "the shape of the indices and [values, rank]");
  op.require(op.assume_elements({indices.dim(1)}), "the shape is empty");
  const Index rows = op.dimension(op.size_in(op.input(2)({0})));
  op.require(op.assume_source({rows}, {count}), "there are entries and no rows");
  const Tensor keys = ir::map({count}, [&](const Indices& k) { return indices({k[0], 0}); });
  op.check(kBadIndex, {count}, [&](const Indices& k) { return within(Index::of_value(keys(k)), rows); });

  const DistinctKeys distinct(op, keys);
  const Tensor counts = op.stored(counts_in_rows(keys, rows));
  const Tensor splits = op.stored(splits_of(ir::map({rows}, [&](const Indices& i) { return max(counts(i), 1.0); })));
  const Index total = op.count_in(splits({rows}), example(count + rows));
  const Tensor places = ir::map({count}, [&](const Indices& k) {
    return splits({clamped(keys(k), rows + 1)}) + cast(DType::kI64, distinct.earlier_equals(k[0]));
  });
  const auto put = [&](const Tensor& start, const Tensor& keys, const std::function<Expr(const Indices&)>& value) {
    return ir::scatter(Op::kPut, {total, start.dim(1), keys.dim(0)}, [&](const Indices& i) {
      return ir::apply(Op::kPut, {keys({i[2]}), value({i[2], i[1]}), start({i[0], i[1]})});
    });
  };
  const Tensor firsts = ir::map({rows}, splits);
  const Tensor fillers = put(filled({total, indices.dim(1)}, ir::index_value(0)), firsts,
                             [](const Indices& i) { return select(holds(-i[1]), index_value(i[0]), 0.0); });
  const Tensor all =
      put(filled({total, 1}, op.input(3, 0)({})), places, [&](const Indices& i) { return values({i[0]}); });
  return {put(fillers, places, indices), flattened(all),
          ir::map({rows}, [&](const Indices& i) { return equal(counts(i), 0.0); }), places};
}

// Entry after entry adds a multiple of a row of the dense matrix.
Results sparse_product(OpContext& op) {
  const Tensor& indices = op.input(0, 2);
  const Tensor& values = op.input(1, 1);
  const Shape shape = op.shape(2);
  op.require(shape.size() == 2, "the sparse tensor is no matrix");
  op.require_equal(indices.shape(), {values.dim(0), 2}, "the shape of the indices and [values, 2]");
  const int outer = op.attribute<bool>("adjoint_a", false) ? 1 : 0;
  const Tensor dense = transposed(op.input(3, 2), op.attribute<bool>("adjoint_b", false) ? Axes{1, 0} : Axes{0, 1});
  op.require_equal({shape[1 - outer]}, {dense.dim(0)}, "the inner sizes");
  const Shape result = {shape[outer], dense.dim(1)};
  const Tensor places = dense_places(indices, shape);
  const Index has_terms = op.has_elements(joined({result, {dense.dim(0)}}));
  op.check(kBadIndex, places.shape(), [&](const Indices& k) { return (places(k) >= 0.0) | holds(-has_terms); });
  return ir::scatter(Op::kAdd, {result[0], result[1], values.dim(0) * has_terms}, [&](const Indices& i) {
    const Expr term = values({i[2]}) * dense({clamped(indices({i[2], 1 - outer}), dense.dim(0)), i[1]});
    return ir::apply(Op::kPut, {cast(DType::kI64, indices({i[2], outer})), term, like(term, 0)});
  });
}

Results sparse_bin_counts(OpContext& op) {
  const Tensor& indices = op.input(0, 2);
  const Tensor& values = op.input(1, 1);
  const Shape shape = op.shape(2);
  op.require(!shape.empty() && shape.size() <= 2, "the tensor is neither a vector nor a matrix");
  op.require_equal({indices.dim(0)}, values.shape(), "the numbers of indices and of values");
  checked_places(op, indices, shape);
  op.input(3, 0);
  const bool has_rows = shape.size() == 2;
  const Tensor counts = binned(op, values, op.input(4), op.dimension(op.size(3)), has_rows ? shape[0] : 1,
                               [&](const Index& k) { return has_rows ? indices({k, 0}) : ir::index_value(0); });
  return has_rows ? counts : flattened(counts);
}

constexpr OpRule kSparseTensorOps[] = {
    finding_sizes("SparseBincount", kNumbers, sparse_bin_counts, {2, 3}),
    finding_sizes("SparseFillEmptyRows", kAnyType, fill_empty_rows),
    finding_sizes("SparseReshape", {DType::kI64}, sparse_reshape, {1, 2}),
    finding_sizes("SparseTensorDenseMatMul", {DType::kF32, DType::kF64, DType::kI32}, sparse_product, {2}),
    finding_sizes("SparseToDense", kAnyType, sparse_to_dense, {1}),
};

}  // namespace

std::span<const OpRule> sparse_tensor_ops() { return kSparseTensorOps; }

}  // namespace xlalite::ops
