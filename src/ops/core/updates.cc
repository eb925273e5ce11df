#include "ops/core/updates.h"

#include "ir/rewrite.h"
#include "ops/core/helpers.h"

namespace xlalite::ops {
namespace {

bool only_loads(const Tensor& tensor) {
  return tensor->kind == ir::TensorKind::kMap && tensor->body->op == Op::kLoad && tensor->body->operands[0].is_true();
}

struct Origin {
  Tensor source;
  Index offset;
};

// Where the element is, behind all views.
Origin origin_of(Tensor tensor, Indices position) {
  constexpr int kMostViews = 16;
  constexpr size_t kMostAtoms = 64;  // Each view may multiply them.
  for (int views = 0; views < kMostViews && only_loads(tensor); ++views) {
    const Expr read = body_at(tensor, position);
    if (read->op != Op::kLoad || count_atoms(read) > kMostAtoms) break;
    position = read->indices;
    tensor = read->source;
  }
  return {tensor, flat_offset(position, tensor.shape())};
}

// The axes, with 0 for those of extent 1.
Indices places_in(const Shape& shape) {
  Indices position = ir::axes_of(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) position[axis] = shape[axis] == 1 ? 0 : position[axis];
  return position;
}

}  // namespace

Tensor Update::scatter() const {
  return ir::scatter(Op::kPut, {base.dim(0), base.dim(1), keys.dim(0)}, [&](const Indices& i) {
    return ir::apply(Op::kPut, {keys({i[2]}), values({i[2], i[1]}), base({i[0], i[1]})});
  });
}

void Updates::add(const Tensor& for_reading, const Tensor& scatter) {
  scatters_[for_reading.hash()] = ir::viewed_by(scatter);
}

Tensor Updates::scatter_of(Tensor tensor) const {
  while (!scatters_.contains(tensor.hash())) {
    if (!only_loads(tensor) || !reads_in_order(tensor, tensor->body)) return tensor;
    tensor = Tensor(tensor->body->source);
  }
  return scatters_.at(tensor.hash());
}

std::optional<Update> Updates::find(const Tensor& tensor) const {
  const Tensor rows = scatter_of(tensor);
  const Tensor base = ir::scatter_base(rows);
  if (!base || rows->fold != Op::kPut) return std::nullopt;
  return Update{reshaped(base, rows.shape()), ir::keys_of(rows), ir::rows_of(rows)};
}

Tensor Updates::for_storing(const Tensor& tensor) const {
  if (scatters_.empty()) return tensor;
  const Tensor rows = scatter_of(tensor);
  return rows == ir::viewed_by(tensor) ? tensor : reshaped(rows, tensor.shape());
}

bool is_slice(const Tensor& tensor) {
  return ir::viewed_by(tensor)->is_computed() && !origin_of(tensor, places_in(tensor.shape())).source->is_computed();
}

std::optional<Index> first_row_in(const Tensor& source, const Tensor& tensor) {
  if (tensor.rank() == 0 || source.rank() == 0 || tail(tensor.shape(), 1) != tail(source.shape(), 1))
    return std::nullopt;
  const Indices axes = ir::axes_of(tensor.shape());
  Expr read = tensor(axes);
  while (read->op == Op::kLoad && read->source != source && only_loads(read->source))
    read = body_at(read->source, read->indices);
  if (read->op != Op::kLoad || read->source != source || tail(read->indices, 1) != tail(axes, 1)) return std::nullopt;
  const Index first = read->indices[0] - axes[0];
  return first.axes() == 0 && !first.reads_data() ? std::optional(first) : std::nullopt;
}

Tensor rejoined(std::span<const Tensor> pieces, int axis, const Shape& shape) {
  const Indices corner(shape.size());
  const Origin first = origin_of(pieces[0], corner);
  const Index distance = origin_of(pieces[1], corner).offset - first.offset;
  const std::optional<Index> step = exact_quotient(distance, pieces[0].dim(axis));
  if (!step) return {};
  const auto offset_of = [&](const Indices& i) {
    return origin_of(pieces[0], with(i, axis, 0)).offset + i[axis] * *step;
  };
  for (Index begin = 0; const Tensor& piece : pieces) {
    const Indices i = places_in(piece.shape());
    const Origin own = origin_of(piece, i);
    if (own.source != first.source || own.offset != offset_of(with(i, axis, i[axis] + begin))) return {};
    begin = begin + piece.dim(axis);
  }
  const Index offset = offset_of(places_in(shape));
  if (origin_of(pieces[0], with(places_in(shape), axis, 0)).source != first.source) return {};
  return ir::map(shape, [&](const Indices&) { return first.source(ir::unflatten(offset, first.source.shape())); });
}

}  // namespace xlalite::ops
