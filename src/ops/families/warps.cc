// Projective transforms of images, as Keras's random rotations and zooms use. Coordinates are computed step by step as
// TensorFlow does, since they choose the pixels.
#include "ops/core/helpers.h"

namespace xlalite::ops {
namespace {

// Of a number that is not negative. TensorFlow's count is an int64, whose products then overflow to 0.
Expr whole_times(const Expr& x, const Expr& period) { return select(x / period < 0x1p63, floor(x / period), 0.0); }

// Brings a place beyond the border back into the image.
Expr folded(const Expr& x, const Index& size, const std::string& mode) {
  if (mode == "CONSTANT") return x;
  const Expr length = number(DType::kF32, size);
  const Expr last = number(DType::kF32, size - 1);
  Expr before = x;
  Expr behind = x;
  if (mode == "WRAP") {
    before = x + length * (whole_times(-x, last) + 1.0);
    behind = x - length * whole_times(x, last);
  } else if (mode == "REFLECT") {
    const Expr period = length + length;
    const Expr early = period * whole_times(-x, period) + x;
    const Expr late = x - period * whole_times(x, period);
    before = select(early < -length, early + period, -early - 1.0);
    behind = select(late >= length, period - late - 1.0, late);
  }
  const Expr moved = select(x < 0.0, before, select(x > last, behind, x));
  return min(max(select(holds(size - 2), moved, x), 0.0), last);
}

Results projective_transform(OpContext& op) {
  const Tensor& images = op.input(0, 4);
  const Tensor& transforms = op.input(1, 2);
  const bool is_shared = (transforms.dim(0) != images.dim(0) || op.assumptions().specializes(images.dim(0))) &&
                         op.are_equal(transforms.dim(0), 1);
  op.require_equal(transforms.shape(), {is_shared ? 1 : images.dim(0), 8},
                   "the shape of the transforms and [images, 8]");
  const Shape size = op.shape(2);
  op.require(size.size() == 2 && op.assume_elements(size), "the size {} is not that of an image", size);
  const Shape shape = {images.dim(0), size[0], size[1], images.dim(3)};
  const Expr filling =
      op.inputs().size() > 3 ? cast(images.type(), op.input(3, 0)({})) : ir::constant(images.type(), 0);
  if (ir::is_empty(images.shape()) && !ir::is_empty(shape)) throw Unsupported("its images have no pixels");
  if (ir::is_empty(shape)) return filled(shape, filling);
  const Index pixels = images.dim(1) * images.dim(2);
  require_countable(op, pixels, DType::kI32);

  const Shape places = {transforms.dim(0), size[0], size[1]};
  const auto row_of_matrix = [&](const Indices& i, int first) {
    const auto entry = [&](int at) { return at == 8 ? ir::constant(DType::kF32, 1) : transforms({i[0], at}); };
    return entry(first) * number(DType::kF32, i[2]) + entry(first + 1) * number(DType::kF32, i[1]) + entry(first + 2);
  };
  const auto sources = [&](int first, const Index& length) {
    return ir::map(places, [&](const Indices& i) {
      return folded(row_of_matrix(i, first) / row_of_matrix(i, 6), length,
                    op.attribute<std::string>("fill_mode", "CONSTANT"));
    });
  };
  const Tensor ys = sources(3, images.dim(1));
  const Tensor xs = sources(0, images.dim(2));
  const Tensor flat = reshaped(images, {images.dim(0), pixels, images.dim(3)});
  return ir::map(shape, [&](const Indices& i) {
    const Indices place = {is_shared ? 0 : i[0], i[1], i[2]};
    const auto pixel = [&](const Expr& row, const Expr& column) {
      const auto is_within = [&](const Expr& at, int axis) {
        return (at >= 0.0) & (at < number(DType::kF32, images.dim(axis)));
      };
      const Expr is_inside = is_within(row, 1) & is_within(column, 2);
      const Expr offset = cast(DType::kI32, row) * number(DType::kI32, images.dim(2)) + cast(DType::kI32, column);
      const Expr safe = min(max(offset, 0.0), number(DType::kI32, pixels - 1));
      const Expr has_pixels = holds(op.has_elements({images.dim(1), images.dim(2)}) - 1);
      return select(is_inside & has_pixels, load(flat, {i[0], Index::of_value(safe), i[3]}, has_pixels), filling);
    };
    const Expr y = ys(place);
    const Expr x = xs(place);
    const auto between = [](const Expr& at, const std::function<Expr(const Expr&)>& value) {
      return (floor(at) + 1.0 - at) * value(floor(at)) + (at - floor(at)) * value(floor(at) + 1.0);
    };
    const auto along = [&](const Expr& row) {
      return between(x, [&](const Expr& column) { return cast(DType::kF32, pixel(row, column)); });
    };
    const bool is_nearest = op.attribute<std::string>("interpolation") == "NEAREST";
    return select(equal(row_of_matrix(place, 6), 0.0), filling,
                  is_nearest ? pixel(round_half_away(y), round_half_away(x)) : cast(images.type(), between(y, along)));
  });
}

std::string refuse_unknown_modes(const graph::Node& node) {
  const auto is_any_of = [](const std::string& given, std::initializer_list<std::string_view> known) {
    return std::ranges::count(known, given) > 0;
  };
  const bool is_known =
      is_any_of(node.attribute<std::string>("interpolation"), {"BILINEAR", "NEAREST"}) &&
      is_any_of(node.attribute<std::string>("fill_mode", "CONSTANT"), {"CONSTANT", "NEAREST", "REFLECT", "WRAP"});
  return is_known ? "" : "its interpolation or its fill mode is unknown";
}

constexpr OpRule warp(std::string_view name) {
  return {name, kNoCategory, kNumbers, projective_transform, Work::kData, {2}, {}, refuse_unknown_modes};
}

constexpr OpRule kWarpOps[] = {warp("ImageProjectiveTransformV2"), warp("ImageProjectiveTransformV3")};

}  // namespace

std::span<const OpRule> warp_ops() { return kWarpOps; }

}  // namespace xlalite::ops
