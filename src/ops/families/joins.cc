// Ops that put tensors side by side.
#include "ops/core/helpers.h"

namespace xlalite::ops {
namespace {

// LLVM's time grows with the square of the pieces in one kernel: a thousand take minutes. More are joined in groups
// first, which are small enough for two to share a kernel.
constexpr size_t kMostPieces = 64;
constexpr size_t kPiecesOfAGroup = 32;

struct Piece {
  Tensor tensor;
  Index begin;
};

// A balanced tree of choices, so that an element takes few tests however many pieces there are.
Expr element_of(std::span<const Piece> pieces, int axis, const Indices& i) {
  if (pieces.size() == 1) {
    const auto& [tensor, begin] = pieces[0];
    return load(tensor, with(i, axis, i[axis] - begin), within(i[axis] - begin, tensor.dim(axis)));
  }
  const size_t half = pieces.size() / 2;
  return select(holds(i[axis] - pieces[half].begin), element_of(pieces.subspan(half), axis, i),
                element_of(pieces.first(half), axis, i));
}

Tensor side_by_side(OpContext& op, std::span<const Tensor> tensors, int axis) {
  if (tensors.size() > kMostPieces) {
    std::vector<Tensor> groups;
    for (size_t at = 0; at < tensors.size(); at += kPiecesOfAGroup)
      groups.push_back(side_by_side(op, tensors.subspan(at, std::min(kPiecesOfAGroup, tensors.size() - at)), axis));
    return side_by_side(op, groups, axis);
  }
  std::vector<Piece> pieces;
  Index end = 0;
  for (const Tensor& tensor : tensors) {
    pieces.push_back({tensor, end});
    end = op.assumptions().shortened(end + tensor.dim(axis));
  }
  return ir::map(with(tensors[0].shape(), axis, end), [&](const Indices& i) { return element_of(pieces, axis, i); });
}

// If the pieces are neighbouring slices with some rows replaced, the whole is their tensor with all those replaced.
void join_updates(OpContext& op, std::span<const Tensor> pieces, int axis, const Tensor& whole) {
  std::vector<std::optional<Update>> updates;
  for (const Tensor& piece : pieces) updates.push_back(op.updates().find(piece));
  const auto first = std::ranges::find_if(updates, &std::optional<Update>::has_value);
  if (first == updates.end() || op.is_for_gpu()) return;
  const Index columns = first->value().base.dim(1);
  const auto rows_from_axis = [&](const Tensor& t) {
    return exact_quotient(element_count(tail(t.shape(), axis)), columns);
  };
  const std::optional<Index> all_rows = rows_from_axis(whole);

  std::vector<Tensor> bases;
  std::vector<Tensor> keys;
  std::vector<Tensor> values;
  for (Index begin = 0; const Tensor& piece : pieces) {
    const std::optional<Update>& update = updates[bases.size()];
    const std::optional<Index> rows = rows_from_axis(piece);
    if (!all_rows || !rows || (update && update->base.dim(1) != columns)) return;
    bases.push_back(update ? reshaped(update->base, piece.shape()) : piece);
    if (update) {
      keys.push_back(ir::map(update->keys.shape(), [&](const Indices& k) {
        const Index key = Index::of_value(update->keys(k));
        return index_value(floor_div(key, *rows) * *all_rows + begin + floor_mod(key, *rows));
      }));
      values.push_back(update->values);
    }
    begin = begin + *rows;
  }
  const Tensor base = rejoined(bases, axis, whole.shape());
  if (!base) return;
  const Shape flat = {element_count(part(whole.shape(), 0, axis)) * all_rows.value(), columns};
  op.updates().add(whole,
                   Update{reshaped(base, flat), side_by_side(op, keys, 0), side_by_side(op, values, 0)}.scatter());
}

Tensor concatenated(OpContext& op, std::span<const Tensor> tensors, int axis) {
  const Shape& first = tensors[0].shape();
  std::vector<Tensor> pieces;
  for (const Tensor& tensor : tensors) {
    op.require(tensor.rank() == tensors[0].rank(), "the shapes {} and {} differ in rank", first, tensor.shape());
    op.require_equal(erased(first, axis), erased(tensor.shape(), axis), "the sizes beside the axis");
    if (tensor.dim(axis) != 0) pieces.push_back(tensor);
  }
  if (pieces.empty()) return tensors[0];
  Tensor whole = side_by_side(op, pieces, axis);
  if (pieces.size() > 1 && !ir::is_empty(whole.shape())) join_updates(op, pieces, axis, whole);
  return whole;
}

template <bool kAxisIsFirst>
Results concat(OpContext& op) {
  const auto count = static_cast<int>(op.inputs().size()) - 1;
  const std::span<const Tensor> tensors = std::span(op.inputs()).subspan(kAxisIsFirst ? 1 : 0, count);
  op.input(kAxisIsFirst ? 0 : count, 0);
  return concatenated(op, tensors, op.axis(op.constant(kAxisIsFirst ? 0 : count), tensors[0].rank()));
}

Results pack(OpContext& op) {
  const int axis = op.axis(op.attribute<int64_t>("axis", 0), op.input(0).rank() + 1);
  std::vector<Tensor> allocations;
  for (const Tensor& x : op.inputs()) {
    op.require_equal(op.input(0).shape(), x.shape(), "the shapes");
    allocations.push_back(ir::map(inserted(x.shape(), axis, 1), [&](const Indices& i) { return x(erased(i, axis)); }));
  }
  return concatenated(op, allocations, axis);
}

constexpr OpRule kJoinOps[] = {
    {"Concat", kMisc, kAnyType, concat<true>, Work::kSizeMath, {}, {0}},
    {"ConcatV2", kMisc, kAnyType, concat<false>, Work::kSizeMath, {}, {-1}},
    {"Pack", kMisc, kAnyType, pack, Work::kSizeMath},
};

}  // namespace

std::span<const OpRule> join_ops() { return kJoinOps; }

}  // namespace xlalite::ops
