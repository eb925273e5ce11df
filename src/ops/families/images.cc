// Resizing images.
#include <cmath>

#include "ops/families/stretch.h"

namespace xlalite::ops {
namespace {

Stretch stretch_of(OpContext& op, int axis) {
  const Shape size = op.shape(1);
  op.require(size.size() == 2, "the size {} must have two elements", size);
  op.require(op.assume_elements({op.input(0, 4).dim(3)}), "the images have no channels");
  return {op, axis, op.input(0).dim(axis), size[axis - kRowAxis]};
}

Shape resized_shape(const Tensor& images, const Stretch& rows, const Stretch& columns) {
  return {images.dim(0), rows.to, columns.to, images.dim(3)};
}

Results resize_nearest(OpContext& op) {
  const Stretch rows = stretch_of(op, kRowAxis);
  const Stretch columns = stretch_of(op, kColumnAxis);
  const auto nearest = [](const Stretch& stretch) { return stretch.nearest_taps()[0].sources; };
  return ir::map(resized_shape(op.input(0), rows, columns), [&](const Indices& i) {
    return op.input(0)(columns.moved(rows.moved(i, nearest(rows)), nearest(columns)));
  });
}

using Pixels = std::function<Expr(const Indices&)>;

Expr linear(const Stretch& stretch, const Pixels& element, const Indices& position) {
  const std::vector<Tap> taps = stretch.linear_taps();
  const Expr low = element(stretch.moved(position, taps[0].sources));
  return low + (element(stretch.moved(position, taps[1].sources)) - low) * taps[1].weights({position[stretch.axis]});
}

Results resize_bilinear(OpContext& op) {
  const Stretch rows = stretch_of(op, kRowAxis);
  const Stretch columns = stretch_of(op, kColumnAxis);
  const Pixels pixel = [&](const Indices& i) { return cast(DType::kF32, op.input(0)(i)); };
  const Shape shape = resized_shape(op.input(0), rows, columns);
  // TensorFlow then only converts, so an infinity does not turn into NaN.
  const Index change = rows.change() + columns.change();
  if (op.surely_equal(change, 0)) return ir::map(shape, pixel);
  const Pixels along_row = [&](const Indices& i) { return linear(columns, pixel, i); };
  return ir::map(shape, [&](const Indices& i) {
    if (op.assumptions().specializes(change)) return linear(rows, along_row, i);
    const Expr is_same = holds(-change);
    return select(is_same, cast(DType::kF32, load(op.input(0), i, is_same)), linear(rows, along_row, i));
  });
}

Tensor cubic(const Stretch& stretch, const Tensor& images) {
  return ir::map(with(images.shape(), stretch.axis, stretch.to), [&](const Indices& i) {
    Expr total;
    for (const auto& [sources, weights] : stretch.cubic_taps()) {
      const Expr term = cast(DType::kF32, images(stretch.moved(i, sources))) * weights({i[stretch.axis]});
      total = total ? total + term : term;
    }
    return total;
  });
}

Results resize_bicubic(OpContext& op) {
  return cubic(stretch_of(op, kColumnAxis), cubic(stretch_of(op, kRowAxis), op.input(0)));
}

// Sums the pixels under each pixel of the result, each weighted by how much of it is covered.
Tensor covered_sum(const Stretch& stretch, const Tensor& images) {
  // One more for a span that starts inside a pixel, and one for the rounding of its ends.
  const Index taps = ceil_div(stretch.from - stretch.ends, max(stretch.to - stretch.ends, 1)) + 2;
  const auto edge = [&](const Index& pixel) { return number(DType::kF32, pixel) * stretch.scale; };
  const auto source = [&](const Indices& i) { return floor(edge(i[0])) + number(DType::kF32, i[1]); };
  const Tensor sources =
      ir::map({stretch.to, taps}, [&](const Indices& i) { return cast(DType::kI32, stretch.clamped(source(i))); });
  const Tensor weights = ir::map({stretch.to, taps}, [&](const Indices& i) {
    const Expr spans_both_edges = (source(i) < edge(i[0])) & (source(i) + 1.0 > edge(i[0] + 1));
    return select(spans_both_edges, stretch.scale, min(source(i) + 1.0, edge(i[0] + 1)) - max(source(i), edge(i[0])));
  });
  const Shape shape = with(images.shape(), stretch.axis, stretch.to);
  return ir::reduce(Op::kAdd, shape, {taps}, [&](const Indices& i, const Indices& r) {
    const Indices tap = {i[stretch.axis], r[0]};
    const Expr pixel = cast(DType::kF32, images(with(i, stretch.axis, Index::of_value(sources(tap)))));
    return select(weights(tap) > 0.0, pixel * weights(tap), 0.0);
  });
}

Results resize_area(OpContext& op) {
  const Stretch rows = stretch_of(op, kRowAxis);
  const Stretch columns = stretch_of(op, kColumnAxis);
  const Tensor total = covered_sum(columns, covered_sum(rows, op.input(0)));
  return ir::map(total.shape(), [&](const Indices& i) { return total(i) * (1.0 / (rows.scale * columns.scale)); });
}

// Where each row or each column of each crop lies in its image, of the shape [boxes, size].
Tensor crop_places(const Tensor& boxes, int side, const Index& size, const Index& image_size) {
  const Expr last = number(DType::kF32, image_size - 1);
  return ir::map({boxes.dim(0), size}, [&](const Indices& i) {
    const Expr from = boxes({i[0], side});
    const Expr to = boxes({i[0], side + 2});
    const Expr middle = cast(DType::kF32, cast(DType::kF64, from + to) * 0.5 * cast(DType::kF64, last));
    const Expr step = (to - from) * last / number(DType::kF32, size - 1);
    return select(holds(size - 2), from * last + number(DType::kF32, i[1]) * step, middle);
  });
}

// The two pixels around each such place. These are tables, so that each channel does not work them out again.
struct CropTaps {
  Tensor before;  // Or the nearest one.
  Tensor after;
  Tensor shares;  // Of the pixel after.
  Tensor is_inside;
};

CropTaps crop_taps(const Tensor& places, const Index& image_size, bool is_nearest) {
  const auto table = [&](const std::function<Expr(const Expr& place)>& entry) {
    return ir::map(places.shape(), [&](const Indices& i) { return entry(places(i)); });
  };
  const auto pixel = [&](const Expr& place) {
    return max(min(cast(DType::kI32, place), number(DType::kI32, image_size - 1)), 0.0);
  };
  return {table([&](const Expr& place) { return pixel(is_nearest ? round_half_away(place) : floor(place)); }),
          table([&](const Expr& place) { return pixel(ceil(place)); }),
          table([](const Expr& place) { return place - floor(place); }),
          table([&](const Expr& place) { return (place >= 0.0) & (place <= number(DType::kF32, image_size - 1)); })};
}

Results crop_and_resize(OpContext& op) {
  const Tensor images = converted(op.input(0, 4), DType::kF32);
  const Tensor& boxes = op.input(1, 2);
  const Tensor& owners = op.input(2, 1);
  op.require_equal(boxes.shape(), {owners.dim(0), 4}, "the shape of the boxes and [their number, 4]");
  const Shape crop = op.shape(3);
  op.require(crop.size() == 2 && op.assume_elements(crop), "the size {} is not that of an image", crop);
  if (ir::is_empty(images.shape())) throw KernelIsBetter();
  op.require(op.assume_elements({images.dim(1), images.dim(2)}) && op.assume_source({images.dim(0)}, owners.shape()),
             "there is no image to crop");
  require_countable(op, element_count(images.shape()), DType::kI32);
  op.check(kBadIndex, owners.shape(),
           [&](const Indices& b) { return within(Index::of_value(owners(b)), images.dim(0)); });
  const Tensor places[] = {crop_places(boxes, 0, crop[0], images.dim(1)),
                           crop_places(boxes, 1, crop[1], images.dim(2))};
  check_below(op, "a box is not finite", boxes, INFINITY);
  for (const Tensor& place : places) check_below(op, "a box is not finite", place, INFINITY);
  const bool is_nearest = op.attribute<std::string>("method", "bilinear") == "nearest";
  const CropTaps rows = crop_taps(places[0], images.dim(1), is_nearest);
  const CropTaps columns = crop_taps(places[1], images.dim(2), is_nearest);
  return ir::map({boxes.dim(0), crop[0], crop[1], images.dim(3)}, [&](const Indices& i) {
    const Indices y = {i[0], i[1]};
    const Indices x = {i[0], i[2]};
    const auto pixel = [&](const Tensor& row, const Tensor& column) {
      return images(
          {clamped(owners({i[0]}), images.dim(0)), Index::of_value(row(y)), Index::of_value(column(x)), i[3]});
    };
    const auto between = [](const Expr& share, const Expr& before, const Expr& after) {
      return before + (after - before) * share;
    };
    const auto along = [&](const Tensor& row) {
      return between(columns.shares(x), pixel(row, columns.before), pixel(row, columns.after));
    };
    return select(rows.is_inside(y) & columns.is_inside(x),
                  is_nearest ? pixel(rows.before, columns.before)
                             : between(rows.shares(y), along(rows.before), along(rows.after)),
                  op.attribute<double>("extrapolation_value", 0));
  });
}

constexpr OpRule kImageOps[] = {
    {.name = "CropAndResize",
     .categories = kNoCategory,
     .types = kNumbers,
     .lower = crop_and_resize,
     .sizes = {3},
     .may_call_kernel = true},
    {"ResizeArea", kNoCategory, kNumbers, resize_area, Work::kData, {1}},
    {"ResizeBicubic", kNoCategory, kNumbers, resize_bicubic, Work::kData, {1}},
    {"ResizeBilinear", kNoCategory, kNumbers, resize_bilinear, Work::kData, {1}},
    {"ResizeNearestNeighbor", kNoCategory, kNumbers, resize_nearest, Work::kData, {1}},
};

}  // namespace

std::span<const OpRule> image_ops() { return kImageOps; }

}  // namespace xlalite::ops
