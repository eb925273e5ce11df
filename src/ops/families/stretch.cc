#include "ops/families/stretch.h"

#include <array>

namespace xlalite::ops {
namespace {

constexpr int kCubicTaps = 4;

// Keys's cubic at the two pixels on each side of `center`, which TensorFlow rounds to 1/1024.
std::array<Expr, kCubicTaps> cubic_weights(const Stretch& stretch, const Expr& center) {
  constexpr double kSteps = 1024;
  const double a = stretch.has_half_pixels ? -0.5 : -0.75;
  const Expr t = cast(DType::kF64, ir::apply(Op::kRint, {(center - floor(center)) * kSteps})) / kSteps;
  const auto near = [&](const Expr& d) { return cast(DType::kF32, ((a + 2) * d - (a + 3)) * d * d + 1.0); };
  const auto far = [&](const Expr& d) { return cast(DType::kF32, ((a * d - 5 * a) * d + 8 * a) * d - 4 * a); };
  std::array weights = {far(t + 1.0), near(t), near(1.0 - t), far(2.0 - t)};
  if (!stretch.has_half_pixels) return weights;

  // Pixels beyond the border count for nothing, and the others make up for them.
  for (int tap = 0; tap < kCubicTaps; ++tap) {
    const Expr source = floor(center) + (tap - 1.0);
    weights[tap] = select(equal(source, stretch.clamped(source)), weights[tap], 0.0);
  }
  const Expr correction = 1.0 / (weights[0] + weights[1] + weights[2] + weights[3]);
  for (Expr& weight : weights) weight = weight * correction;
  return weights;
}

}  // namespace

Stretch::Stretch(OpContext& op, int axis, const Index& from, const Index& to)
    : axis(axis),
      has_half_pixels(op.attribute<bool>("half_pixel_centers", false)),
      aligns_corners(op.attribute<bool>("align_corners")),
      from(from),
      to(to) {
  op.require(op.assume_elements({from, to}), "cannot resize {} pixels to {}", from, to);
  constexpr int64_t kLastExact = (1 << 24) - 1;
  if (!op.assume_non_negative(kLastExact - max(from, to))) throw Unsupported("the coordinates do not fit f32");
  op.require(!aligns_corners || !has_half_pixels, "it both aligns corners and has half-pixel centres");
  ends = aligns_corners ? min(min(from, to) - 1, 1) : 0;
  scale = number(DType::kF32, from - ends) / number(DType::kF32, to - ends);
}

std::vector<Tap> Stretch::nearest_taps() const {
  const Tensor nearest = sources([&](const Expr& pixel) {
    const Expr source = (has_half_pixels ? pixel + 0.5 : pixel) * scale;
    return aligns_corners ? round_half_away(source) : floor(source);
  });
  return {{nearest, table([](const Expr& pixel) { return like(pixel, 1); })}};
}

std::vector<Tap> Stretch::linear_taps() const {
  const auto fraction = [&](const Expr& pixel) { return center(pixel) - floor(center(pixel)); };
  return {{sources([&](const Expr& pixel) { return floor(center(pixel)); }),
           table([&](const Expr& pixel) { return 1.0 - fraction(pixel); })},
          {sources([&](const Expr& pixel) { return ceil(center(pixel)); }), table(fraction)}};
}

std::vector<Tap> Stretch::cubic_taps() const {
  std::vector<Tap> taps;
  for (int tap = 0; tap < kCubicTaps; ++tap) {
    taps.push_back({sources([&](const Expr& pixel) { return floor(center(pixel)) + (tap - 1.0); }),
                    table([&](const Expr& pixel) { return cubic_weights(*this, center(pixel))[tap]; })});
  }
  return taps;
}

}  // namespace xlalite::ops
