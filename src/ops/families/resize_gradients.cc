// The gradients of resizes. Each pixel gathers from the few results that read it, one axis at a time.
#include <cmath>

#include "ops/families/shared.h"
#include "ops/families/stretch.h"

namespace xlalite::ops {
namespace {

// For each pixel, the number of results whose last source lies before it. Only those near its own place are in doubt.
Tensor first_readers(const Stretch& stretch, const Tap& last) {
  constexpr int kMargin = 4;  // In pixels, for the width of a window and for rounding.
  const Index pixels = stretch.from - stretch.ends;
  const Index results = stretch.to - stretch.ends;
  const Index in_doubt = min(ceil_div(2 * kMargin * results, pixels) + 4, stretch.to);
  const Tensor certain = ir::map({stretch.from}, [&](const Indices& i) {
    const Expr estimate =
        number(DType::kF64, i[0] - kMargin) * (number(DType::kF64, results) / number(DType::kF64, pixels));
    return cast(DType::kI32, min(max(estimate - 2.0, 0.0), number(DType::kF64, stretch.to - in_doubt)));
  });
  const Tensor more = ir::reduce(Op::kAdd, {stretch.from}, {in_doubt}, [&](const Indices& i, const Indices& k) {
    return cast(DType::kI32, last.sources({Index::of_value(certain(i)) + k[0]}) < number(DType::kI32, i[0]));
  });
  return ir::map({stretch.from}, [&](const Indices& i) { return certain(i) + more(i); });
}

// The transpose of `taps` along one axis. The results that read one pixel are neighbours.
Tensor gathered_back(const Stretch& stretch, const std::vector<Tap>& taps, const Tensor& gradient) {
  const Index count =
      min(ceil_div(std::ssize(taps) * (stretch.to - stretch.ends), stretch.from - stretch.ends) + 1, stretch.to);
  const Tensor first = first_readers(stretch, taps.back());
  const Shape table = {stretch.from, count};
  const auto reader = [&](const Indices& i) { return min(Index::of_value(first({i[0]})), stretch.to - count) + i[1]; };
  const auto reads_it = [&](const Tap& tap, const Indices& i) {
    return equal(tap.sources({reader(i)}), number(DType::kI32, i[0]));
  };
  // NaN stands for a result that does not read the pixel, and so must not pass an infinity on.
  const Tensor weights = ir::map(table, [&](const Indices& i) {
    Expr is_read = ir::boolean(false);
    Expr weight = ir::constant(DType::kF32, 0);
    for (const Tap& tap : taps) {
      is_read = is_read | reads_it(tap, i);
      weight = weight + select(reads_it(tap, i), tap.weights({reader(i)}), 0.0);
    }
    return select(is_read, weight, NAN);
  });
  return ir::reduce(
      Op::kAdd, with(gradient.shape(), stretch.axis, stretch.from), {count}, [&](const Indices& i, const Indices& k) {
        const Indices entry = {i[stretch.axis], k[0]};
        return select(is_nan(weights(entry)), 0.0,
                      gradient(with(i, stretch.axis, reader(entry))) * cast(gradient.type(), weights(entry)));
      });
}

Tensor resize_gradient(OpContext& op, const Shape& size, std::vector<Tap> (Stretch::*taps)() const) {
  const Tensor& given = op.input(0, 4);
  Tensor gradient = converted(given, accumulation_type(given.type()));
  // Only the pass along the rows has whole vectors to read, so it gets the larger tensor.
  const bool grows = example(size[0]) > example(given.dim(kRowAxis));
  for (const int axis : {grows ? kColumnAxis : kRowAxis, grows ? kRowAxis : kColumnAxis}) {
    const Stretch stretch(op, axis, size[axis - kRowAxis], given.dim(axis));
    gradient = gathered_back(stretch, (stretch.*taps)(), gradient);
  }
  return converted(gradient, op.output_type());
}

template <std::vector<Tap> (Stretch::*kTaps)() const>
Results interpolation_gradient(OpContext& op) {
  const Shape& images = op.input(1, 4).shape();
  op.require_equal({images[0], images[3]}, {op.input(0, 4).dim(0), op.input(0).dim(3)}, "the batches and the channels");
  return resize_gradient(op, part(images, 1, 3), kTaps);
}

Results nearest_gradient(OpContext& op) {
  const Shape size = op.shape(1);
  op.require(size.size() == 2, "the size {} must have two elements", size);
  return resize_gradient(op, size, &Stretch::nearest_taps);
}

constexpr OpRule kResizeGradientOps[] = {
    {"ResizeBicubicGrad", kNoCategory, {DType::kF32}, interpolation_gradient<&Stretch::cubic_taps>},
    {"ResizeBilinearGrad", kNoCategory, kUpToF32, interpolation_gradient<&Stretch::linear_taps>},
    {"ResizeNearestNeighborGrad", kNoCategory, kFloats, nearest_gradient, Work::kData, {1}},
};

}  // namespace

std::span<const OpRule> resize_gradient_ops() { return kResizeGradientOps; }

}  // namespace xlalite::ops
