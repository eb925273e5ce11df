// Diagonals and bands of matrices, which are the last two axes of a tensor.
#include "ops/core/helpers.h"

namespace xlalite::ops {
namespace {

// The diagonals from `upper` down to `lower`, packed as rows of one length. Diagonal d has the elements [i, i + d].
class Band {
 public:
  // The first ops of each kind have only the main diagonal.
  explicit Band(OpContext& op, int place) : align_(op.attribute<std::string>("align", "LEFT_LEFT")) {
    if (place >= std::ssize(op.inputs())) return;
    const Dims ends = op.constants(place);
    op.require(op.input(place).rank() <= 1 && (ends.size() == 1 || ends.size() == 2) && ends[0] <= ends.back(),
               "[{}] is no range of diagonals", join(ends));
    lower = ends[0];
    upper = ends.back();
  }

  void lay_on(OpContext& op, const Index& rows, const Index& columns) {
    for (const int64_t end : {lower, upper}) {
      op.require(end == 0 || (op.assume_non_negative(end + rows - 1) && op.assume_non_negative(columns - 1 - end)),
                 "the diagonal {} is outside the matrix", end);
    }
    rows_ = rows;
    columns_ = columns;
    const Index down = rows + std::min<int64_t>(upper, 0);
    const Index across = columns - std::max<int64_t>(lower, 0);
    longest_ = op.dimension(op.assumptions().specializes(across - down) ? op.choose(across - down, down, across)
                                                                        : min(down, across));
  }

  Shape packed_shape() const { return lower == upper ? Shape{longest_} : Shape{upper - lower + 1, longest_}; }
  Index length(const Index& d) const {
    return lower == upper ? longest_ : min(rows_ + min(d, 0), columns_ - max(d, 0));
  }

  // The padding in front of a diagonal.
  Index gap(const Index& d) const {
    const Index is_above = align_.starts_with("RIGHT") ? min(max(d, 0), 1) : 0;
    const Index is_below = align_.ends_with("RIGHT") ? min(max(-d, 0), 1) : 0;
    return (longest_ - length(d)) * (is_above + is_below);
  }

  // What `packed` has for that place of the matrix, or `otherwise`.
  Expr element(const Tensor& packed, const Indices& i, const Expr& otherwise) const {
    if (ir::is_empty(packed.shape())) return otherwise;
    const Index& row = i.end()[-2];
    const Index d = i.back() - row;
    const Expr is_inside = holds(d - lower) & holds(upper - d);
    const Indices batch(i.begin(), i.end() - 2);
    const Indices place =
        lower == upper ? Indices{row + std::min<int64_t>(lower, 0)} : Indices{upper - d, min(row, i.back()) + gap(d)};
    return select(is_inside, load(packed, joined({batch, place}), is_inside), otherwise);
  }

  int64_t lower = 0;
  int64_t upper = 0;

 private:
  std::string align_;
  Index rows_;
  Index columns_;
  Index longest_;
};

const Tensor& matrices(OpContext& op) {
  op.require(op.input(0).rank() >= 2, "the shape {} has no matrices", op.input(0).shape());
  return op.input(0);
}

Band band_of(OpContext& op, int place) {
  Band band(op, place);
  band.lay_on(op, matrices(op).shape().end()[-2], op.input(0).shape().back());
  return band;
}

Expr padding_of(OpContext& op) {
  const auto last = static_cast<int>(op.inputs().size()) - 1;
  return last == 0 ? ir::constant(op.input(0).type(), 0) : op.input(last, 0)({});
}

Results take_diagonals(OpContext& op) {
  const Band band = band_of(op, 1);
  const Tensor& x = op.input(0);
  const int batch = x.rank() - 2;
  const Expr padding = padding_of(op);
  const Shape shape = joined({part(x.shape(), 0, batch), band.packed_shape()});
  if (ir::is_empty(x.shape())) return filled(shape, padding);
  return ir::map(shape, [&](const Indices& i) {
    const Index d = band.lower == band.upper ? band.upper : band.upper - i[batch];
    const Index step = i.back() - band.gap(d);
    const Expr is_inside = within(step, band.length(d));
    return select(is_inside, load(x, joined({part(i, 0, batch), {step + max(-d, 0), step + max(d, 0)}}), is_inside),
                  padding);
  });
}

Results set_diagonals(OpContext& op) {
  const Band band = band_of(op, 2);
  const Tensor& x = op.input(0);
  op.require_equal(joined({part(x.shape(), 0, x.rank() - 2), band.packed_shape()}), op.input(1).shape(),
                   "the shapes of the band and of the diagonals");
  return ir::map(x.shape(), [&](const Indices& i) { return band.element(op.input(1), i, x(i)); });
}

Results from_diagonals(OpContext& op) {
  const Tensor& packed = op.input(0);
  Band band(op, 1);
  const int batch = packed.rank() - (band.lower == band.upper ? 1 : 2);
  op.require(batch >= 0, "the shape {} has no diagonals", packed.shape());
  const Shape least = {packed.shape().back() - std::min<int64_t>(band.upper, 0),
                       packed.shape().back() + std::max<int64_t>(band.lower, 0)};
  Shape sides = least;
  int open = 0;
  for (const int side : {0, 1}) {
    if (op.inputs().size() > 1) op.input(2 + side, 0);
    const Index asked = op.inputs().size() > 1 ? op.size(2 + side) : -1;
    const bool is_open = !op.is_non_negative(asked) && op.are_equal(asked, -1);
    op.require(is_open || op.assume_non_negative(asked - least[side]), "the diagonals do not fit {}", example(asked));
    sides[side] = is_open ? least[side] : asked;
    open += is_open ? 1 : 0;
  }
  if (open == 2) sides.assign(2, op.choose(least[0] - least[1], least[0], least[1]));
  op.require(op.assume_equal((sides[0] - least[0]) * (sides[1] - least[1]), 0), "the diagonals are too short");
  for (Index& side : sides) side = op.dimension(side);
  band.lay_on(op, sides[0], sides[1]);
  op.require_equal(band.packed_shape(), tail(packed.shape(), batch), "the shapes of the band and of the diagonals");
  const Expr padding = padding_of(op);
  return ir::map(joined({part(packed.shape(), 0, batch), sides}),
                 [&](const Indices& i) { return band.element(packed, i, padding); });
}

// A negative count keeps that whole triangle.
Results band_part(OpContext& op) {
  const Tensor& x = matrices(op);
  Indices reach;
  for (const int side : {0, 1}) {
    op.input(1 + side, 0);
    const Index count = op.size(1 + side);
    const Index& size = x.dim(x.rank() - 2 + side);
    op.require(op.assume_non_negative(size - count), "{} diagonals do not fit the shape {}", example(count), x.shape());
    reach.push_back(op.choose(count, count, size));
  }
  return ir::map(x.shape(), [&](const Indices& i) {
    const Index d = i.back() - i.end()[-2];
    return select(holds(reach[0] + d) & holds(reach[1] - d), x(i), 0.0);
  });
}

// out[i..., i...] = x[i...]
Results diagonal_tensor(OpContext& op) {
  const Tensor& x = op.input(0);
  op.require(x.rank() > 0, "the input is a scalar");
  return ir::map(joined({x.shape(), x.shape()}), [&](const Indices& i) {
    Expr is_on_it = ir::boolean(true);
    for (int axis = 0; axis < x.rank(); ++axis) is_on_it = is_on_it & within(i[axis] - i[x.rank() + axis], 1);
    return select(is_on_it, x(part(i, 0, x.rank())), 0.0);
  });
}

constexpr OpRule kMatrixOps[] = {
    {"Diag", kNoCategory, kNumbers, diagonal_tensor},
    {"MatrixBandPart", kNoCategory, kAnyType, band_part, Work::kData, {1, 2}},
    {"MatrixDiag", kNoCategory, kAnyType, from_diagonals},
    {"MatrixDiagPart", kNoCategory, kAnyType, take_diagonals},
    {"MatrixDiagPartV2", kNoCategory, kAnyType, take_diagonals, Work::kData, {}, {1}},
    {"MatrixDiagPartV3", kNoCategory, kAnyType, take_diagonals, Work::kData, {}, {1}},
    {"MatrixDiagV2", kNoCategory, kAnyType, from_diagonals, Work::kData, {2, 3}, {1}},
    {"MatrixDiagV3", kNoCategory, kAnyType, from_diagonals, Work::kData, {2, 3}, {1}},
    {"MatrixSetDiag", kNoCategory, kAnyType, set_diagonals},
    {"MatrixSetDiagV2", kNoCategory, kAnyType, set_diagonals, Work::kData, {}, {2}},
    {"MatrixSetDiagV3", kNoCategory, kAnyType, set_diagonals, Work::kData, {}, {2}},
};

}  // namespace

std::span<const OpRule> matrix_ops() { return kMatrixOps; }

}  // namespace xlalite::ops
