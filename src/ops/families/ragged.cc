// Ops on ragged tensors, whose rows are runs of values between splits.
#include "ops/families/shared.h"

namespace xlalite::ops {
namespace {

constexpr int64_t kUsualRowLength = 8;

Expr length_of(const Tensor& splits, const Index& row) { return splits({row + 1}) - splits({row}); }

// In i64. A check voids the call if they do not ascend from 0 to at most `values`, and later reads stay in range even
// then.
Tensor checked_splits(OpContext& op, int place, const Index& values) {
  const Tensor given = converted(op.input(place, 1), DType::kI64);
  op.require(op.assume_elements(given.shape()), "there are no splits");
  op.check("its splits do not fit its values", given.shape(), [&](const Indices& k) {
    const Expr before = element_or(given, {k[0] - 1}, ir::index_value(0));
    return (given(k) >= before) & (given(k) <= select(holds(k[0] - 1), index_value(values), 0.0));
  });
  return ir::map(given.shape(), [&](const Indices& k) { return min(max(given(k), 0.0), index_value(values)); });
}

// The splits at the places from 0 on, each of which divides the rows of the next one, or else the values.
std::vector<Tensor> nested_splits(OpContext& op, int levels, const Tensor& values) {
  op.require(values.rank() > 0, "the values are a scalar");
  std::vector<Tensor> all;
  for (int level = 0; level < levels; ++level)
    all.push_back(checked_splits(op, level, level + 1 < levels ? op.input(level + 1, 1).dim(0) - 1 : values.dim(0)));
  return all;
}

// The rows of a new ragged tensor.
struct Runs {
  Runs(OpContext& op, const Tensor& lengths)
      : splits(op.stored(splits_of(ir::map(lengths.shape(), [&](const Indices& i) { return max(lengths(i), 0.0); })))),
        total(lengths.dim(0) == 0 ? 0
                                  : op.count_in(splits({lengths.dim(0)}), kUsualRowLength * example(lengths.dim(0)))),
        rows(runs_of_places(splits, total)) {
    op.require(op.assume_non_negative(total), "its result is too large");
    require_countable(op, total, DType::kI32);
  }

  Index row(const Index& place) const { return Index::of_value(rows({place})); }
  Expr column(const Index& place) const { return index_value(place) - splits({row(place)}); }

  Tensor splits;
  Index total;
  Tensor rows;
};

Results ragged_range(OpContext& op) {
  std::optional<Index> rows;
  for (const Tensor& input : op.inputs()) {
    op.require(input.rank() <= 1, "an input has the shape {}", input.shape());
    if (input.rank() == 1)
      op.require_equal({rows.emplace(rows.value_or(input.dim(0)))}, input.shape(), "the numbers of rows");
  }
  const Shape shape = {rows.value_or(1)};
  const auto operand = [&](int place, const Index& row) {
    return cast(DType::kI64, op.input(place)(op.input(place).rank() == 0 ? Indices() : Indices{row}));
  };
  const Tensor lengths = ir::map(shape, [&](const Indices& i) {
    const Expr step = operand(2, i[0]);
    const Expr low = select(step > 0.0, operand(0, i[0]), operand(1, i[0]));
    const Expr high = select(step > 0.0, operand(1, i[0]), operand(0, i[0]));
    const Expr steps = (cast(DType::kU64, high - low) - 1.0) / max(cast(DType::kU64, abs(step)), 1.0);
    return select(low < high, cast(DType::kI64, min(steps, double{INT32_MAX})) + 1.0, 0.0);
  });
  op.check("a step is zero", shape, [&](const Indices& i) { return not_equal(operand(2, i[0]), 0.0); });
  const Runs runs(op, lengths);
  const auto element = [&](const Indices& i) {
    return cast(op.output_type(1), operand(0, runs.row(i[0])) + runs.column(i[0]) * operand(2, runs.row(i[0])));
  };
  return {converted(runs.splits, op.output_type(0)), ir::map({runs.total}, element)};
}

Results ragged_gather(OpContext& op) {
  const auto levels = static_cast<int>(op.inputs().size()) - 2;
  const Tensor& values = op.input(levels);
  const Tensor& indices = op.input(levels + 1);
  op.require(indices.rank() + levels == std::ssize(op.node().outputs) && indices.rank() > 0, "the ranks do not fit");
  const std::vector<Tensor> all_splits = nested_splits(op, levels, values);
  const DType type = op.output_type(0);
  Results results;
  for (int axis = 1; axis < indices.rank(); ++axis) {
    const Index rows = element_count(part(indices.shape(), 0, axis));
    results.push_back(ir::map({rows + 1}, [&](const Indices& i) { return number(type, i[0] * indices.dim(axis)); }));
  }
  Tensor taken = converted(flattened(indices), DType::kI64);
  op.check(kBadIndex, taken.shape(),
           [&](const Indices& k) { return within(Index::of_value(taken(k)), all_splits[0].dim(0) - 1); });
  for (const Tensor& splits : all_splits) {
    const auto split = [&](const Index& k, int ahead) { return splits({clamped(taken({k}) + ahead, splits.dim(0))}); };
    const Runs runs(op, ir::map(taken.shape(), [&](const Indices& k) { return split(k[0], 1) - split(k[0], 0); }));
    results.push_back(converted(runs.splits, type));
    taken = op.stored(
        ir::map({runs.total}, [&](const Indices& i) { return split(runs.row(i[0]), 0) + runs.column(i[0]); }));
  }
  results.push_back(ir::map(with(values.shape(), 0, taken.dim(0)),
                            [&](const Indices& i) { return values(with(i, 0, Index::of_value(taken({i[0]})))); }));
  return results;
}

Expr greatest_length(const Tensor& splits) {
  const auto length = [&](const Indices&, const Indices& r) { return length_of(splits, r[0]); };
  return max(ir::reduce(Op::kMax, {}, {splits.dim(0) - 1}, length)({}), 0.0);
}

Results ragged_to_sparse(OpContext& op) {
  const auto levels = static_cast<int>(op.inputs().size()) - 1;
  const Tensor& values = op.input(levels);
  const std::vector<Tensor> all_splits = nested_splits(op, levels, values);
  std::vector<Tensor> rows;
  for (int level = 0; const Tensor& splits : all_splits) {
    const Index items = ++level < levels ? all_splits[level].dim(0) - 1 : values.dim(0);
    op.check("its splits leave values out", {},
             [&](const Indices&) { return equal(splits({splits.dim(0) - 1}), index_value(items)); });
    op.require(op.assume_source({splits.dim(0) - 1}, {items}), "there are values and no rows");
    rows.push_back(runs_of_places(splits, items));
  }
  const int rank = levels + values.rank();
  const auto chosen = [&](const Index& axis, const std::vector<Expr>& numbers) {
    Expr number = numbers[0];
    for (int at = 1; at < rank; ++at) number = select(holds(axis - at), numbers[at], number);
    return number;
  };
  const Tensor indices = ir::map({element_count(values.shape()), rank}, [&](const Indices& i) {
    const Indices position = unflatten(i[0], values.shape());
    std::vector<Expr> numbers(rank);
    for (int axis = 1; axis < values.rank(); ++axis) numbers[levels + axis] = index_value(position[axis]);
    Index item = position[0];
    for (int level = levels - 1; level >= 0; --level) {
      const Index row = Index::of_value(rows[level]({item}));
      numbers[level + 1] = index_value(item) - all_splits[level]({row});
      item = row;
    }
    numbers[0] = index_value(item);
    return chosen(i[1], numbers);
  });
  std::vector<Expr> sizes = {index_value(all_splits[0].dim(0) - 1)};
  std::ranges::transform(all_splits, std::back_inserter(sizes), greatest_length);
  for (const Index& size : tail(values.shape(), 1)) sizes.push_back(index_value(size));
  return {indices, flattened(values), ir::map({rank}, [&](const Indices& i) { return chosen(i[0], sizes); })};
}

// The op's partitions as splits. The first may be only the number of rows.
std::vector<Tensor> partitions_of(OpContext& op) {
  constexpr int kFirst = 3;
  const auto kinds = op.attribute<std::vector<std::string>>("row_partition_types");
  const auto end = static_cast<int>(op.inputs().size());
  op.require(std::ssize(kinds) == end - kFirst, "each partition needs a kind");
  const auto items_of = [&](int place) {
    if (place + 1 == end) return op.input(1).dim(0);
    return op.input(place + 1, 1).dim(0) - (kinds[place + 1 - kFirst] == "ROW_SPLITS" ? 1 : 0);
  };
  std::vector<Tensor> all;
  for (int place = kFirst; place < end; ++place) {
    const std::string& kind = kinds[place - kFirst];
    if (kind == "ROW_SPLITS") all.push_back(checked_splits(op, place, items_of(place)));
    if (kind == "ROW_SPLITS" || (kind == "FIRST_DIM_SIZE" && place == kFirst)) continue;
    if (kind != "VALUE_ROWIDS" || place == kFirst || (kinds[place - 1 - kFirst] == "ROW_SPLITS") ||
        (place + 1 < end && kinds[place + 1 - kFirst] != kind))
      throw Unsupported("it mixes kinds of partition");
    const Tensor ids = converted(op.input(place, 1), DType::kI64);
    const Index rows = place == kFirst + 1 ? op.dimension(op.size(kFirst)) : op.input(place - 1).dim(0);
    if (place + 1 == end) op.require_equal(ids.shape(), {items_of(place)}, "the numbers of ids and of values");
    op.check("its ids do not ascend within its rows", ids.shape(), [&](const Indices& k) {
      return (ids(k) >= element_or(ids, {k[0] - 1}, ir::index_value(0))) & (ids(k) < index_value(rows));
    });
    all.push_back(op.stored(splits_of(counts_in_rows(ids, rows))));
  }
  op.require(!all.empty(), "it has no partition");
  return all;
}

Results ragged_to_dense(OpContext& op) {
  const Tensor& values = op.input(1);
  op.require(values.rank() > 0, "the values are a scalar");
  const std::vector<Tensor> all_splits = partitions_of(op);
  const auto levels = static_cast<int>(all_splits.size());
  const Shape item = tail(values.shape(), 1);
  op.require(op.input(0).rank() > 0 || op.assume_equal(op.size(0), -1), "the shape is a scalar");
  Shape shape = op.input(0).rank() == 0 ? Shape(levels + values.rank(), -1) : op.sizes(0);
  op.require(std::ssize(shape) == levels + values.rank(), "the shape {} has the wrong rank", shape);
  for (int axis = 0; Index & size : shape) {
    op.require(op.assume_non_negative(size + 1), "a size is below -1");
    if (axis > levels) {
      const Index& own = item[axis - levels - 1];
      op.require(op.assume_equal((size + 1) * (size - own), 0), "the values do not fit the shape");
      size = own;
    } else if (op.surely_non_negative(size)) {
      size = op.dimension(size);
    } else {
      const Index own =
          axis == 0 ? all_splits[0].dim(0) - 1 : op.count_in(greatest_length(all_splits[axis - 1]), kUsualRowLength);
      size = op.dimension(op.choose(size, size, own));
    }
    ++axis;
  }
  const Tensor filling = broadcast_to(op, op.input(2), item);
  return ir::map(shape, [&](const Indices& i) {
    Index at = i[0];
    Expr is_there = holds(all_splits[0].dim(0) - 2 - at);
    for (int level = 0; level < levels; ++level) {
      const auto split = [&](int ahead) { return all_splits[level]({min(at + ahead, all_splits[level].dim(0) - 1)}); };
      is_there = is_there & (index_value(i[level + 1]) < split(1) - split(0));
      at = Index::of_value(split(0)) + i[level + 1];
    }
    const Indices inner = tail(i, levels + 1);
    return select(is_there, load(values, inserted(inner, 0, at), is_there), filling(inner));
  });
}

Results ragged_bin_counts(OpContext& op) {
  const Tensor values = flattened(op.input(1));
  const Tensor splits = checked_splits(op, 0, values.dim(0));
  const Index rows = op.dimension(splits.dim(0) - 1);
  op.check("its splits leave values out", {},
           [&](const Indices&) { return equal(splits({rows}), index_value(values.dim(0))); });
  op.input(2, 0);
  const Tensor owners = runs_of_places(splits, values.dim(0));
  return binned(op, op.input(1), op.input(3), op.dimension(op.size(2)), rows,
                [&](const Index& k) { return owners({k}); });
}

constexpr OpRule kRaggedOps[] = {
    finding_sizes("RaggedBincount", kNumbers, ragged_bin_counts, {2}),
    finding_sizes("RaggedGather", kAnyType, ragged_gather),
    finding_sizes("RaggedRange", kSizeTypes, ragged_range),
    finding_sizes("RaggedTensorToSparse", kAnyType, ragged_to_sparse),
    finding_sizes("RaggedTensorToTensor", kAnyType, ragged_to_dense, {0, 3}),
};

}  // namespace

Tensor counts_in_rows(const Tensor& keys, const Index& rows) {
  const auto add = [&](const Indices& i) {
    return ir::apply(Op::kPut, {keys({i[2]}), ir::index_value(1), ir::index_value(0)});
  };
  return reshaped(ir::scatter(Op::kAdd, {rows, 1, keys.dim(0)}, add), {rows});
}

Tensor splits_of(const Tensor& lengths) {
  const auto before = [&](const Indices& i) { return element_or(lengths, {i[1] - 1}, ir::index_value(0)); };
  return flattened(ir::scan(Op::kAdd, {1, lengths.dim(0) + 1, 1}, before));
}

// Each run but the first adds 1 from its start on.
Tensor runs_of_places(const Tensor& splits, const Index& places) {
  if (places == 0) return filled({0}, ir::index_value(0));
  const Tensor starts = ir::map({max(splits.dim(0) - 2, 0)}, [&](const Indices& i) { return splits({i[0] + 1}); });
  const Tensor marks = counts_in_rows(starts, places);
  return flattened(ir::scan(Op::kAdd, {1, places, 1}, [&](const Indices& i) { return marks({i[1]}); }));
}

std::span<const OpRule> ragged_ops() { return kRaggedOps; }

}  // namespace xlalite::ops
