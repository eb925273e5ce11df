// Changes of an image's colours. A hue is an angle, so a branch that NaN takes in TensorFlow is taken here too.
#include <array>
#include <cmath>

#include "ops/core/helpers.h"

namespace xlalite::ops {
namespace {

using Colour = std::array<Expr, 3>;
constexpr int kSectors = 6;  // Of the circle of hues, from red through green to blue.

Tensor each_colour(OpContext& op, int least_rank, const std::function<Colour(const Colour&)>& change) {
  const Tensor& image = op.input(0);
  const int channel = image.rank() - 1;
  op.require(image.rank() >= least_rank && op.assume_equal(image.dim(channel), 3),
             "the shape {} must have {} axes or more, and 3 channels", image.shape(), least_rank);
  return ir::map(with(image.shape(), channel, 3), [&](const Indices& i) {
    const Colour changed = change({image(with(i, channel, 0)), image(with(i, channel, 1)), image(with(i, channel, 2))});
    return select(holds(i[channel] - 2), changed[2], select(holds(i[channel] - 1), changed[1], changed[0]));
  });
}

Expr greater_of(const Expr& a, const Expr& b) { return select(a < b, b, a); }
Expr lesser_of(const Expr& a, const Expr& b) { return select(b < a, b, a); }

// The hue is a share of the circle.
Colour hsv_of(const Colour& rgb) {
  const auto& [r, g, b] = rgb;
  const Expr value = greater_of(r, greater_of(g, b));
  const Expr chroma = value - lesser_of(r, lesser_of(g, b));
  const Expr is_red = equal(r, value);
  const Expr is_green = equal(g, value);
  const Expr turn = 1.0 / (kSectors * chroma) * select(is_red, g - b, select(is_green, b - r, r - g));
  const Expr hue = select(chroma <= 0.0, 0.0, select(is_red, turn, turn + select(is_green, like(r, 1.0 / 3), 2.0 / 3)));
  return {select(hue < 0.0, hue + 1.0, hue), select(value > 0.0, chroma / value, 0.0), value};
}

// In each sector one channel is high, one is low, and one lies between. `elsewhere` is for what is no sector.
Colour in_sector(const Expr& sector, const Expr& high, const Expr& middle, const Expr& low, const Colour& elsewhere) {
  const Expr is_sector = sector < kSectors;
  Colour colour;
  for (int channel = 0; channel < 3; ++channel) {
    const auto is = [&](int distance) { return equal(sector, (2 * channel + distance) % kSectors); };
    colour[channel] =
        select(is(0) | is(5), high, select(is(1) | is(4), middle, select(is_sector, low, elsewhere[channel])));
  }
  return colour;
}

Results adjust_saturation(OpContext& op) {
  if (op.is_for_arm()) check_ordinary_below(op, op.input(0), INFINITY);
  const Expr factor = op.input(1, 0)({});
  return each_colour(op, 3, [&](const Colour& rgb) {
    const auto [hue, saturation, value] = hsv_of(rgb);
    const Expr zero = like(value, 0);
    const Expr chroma = lesser_of(like(value, 1), greater_of(zero, saturation * factor)) * value;
    const Expr place = hue * kSectors;  // A hue just below 0 may have been rounded to 1. TensorFlow gives grey then.
    const Expr middle = chroma * (1.0 - abs(place - 2.0 * floor(place * 0.5) - 1.0));
    Colour colour = in_sector(floor(place), chroma, middle, zero, {zero, zero, zero});
    for (Expr& channel : colour) channel = channel + (value - chroma);
    return colour;
  });
}

Results adjust_hue(OpContext& op) {
  if (op.is_for_arm()) check_ordinary_below(op, op.input(0), INFINITY);
  const Expr delta = op.input(1, 0)({});
  constexpr double kMostTurns = 1 << 20;  // TensorFlow takes one at a time, and with more may never end.
  check_ordinary_below(op, op.input(1), kMostTurns);
  return each_colour(op, 3, [&](const Colour& rgb) {
    const auto& [r, g, b] = rgb;
    const Expr upper = select(r < g, g, r);
    const Expr lower = select(r < g, r, g);
    const auto by_blue = [&](const Expr& if_least, const Expr& if_between, const Expr& if_most) {
      return select(b < lower, if_least, select(b > upper, if_most, if_between));
    };
    const Expr high = by_blue(upper, upper, b);
    const Expr low = by_blue(b, lower, lower);
    const auto either = [&](double if_greener, double if_redder) {
      return select(r < g, like(r, if_greener), if_redder);
    };
    const Expr sector = by_blue(either(1, 0), either(2, 5), either(3, 4));
    // The middle channel rises through the even sectors, and falls through the odd ones.
    const auto directed = [](const Expr& of_sector, const Expr& share) {
      return select(equal(floor(of_sector * 0.5) * 2.0, of_sector), share, 1.0 - share);
    };
    const Expr share = (by_blue(lower, b, upper) - low) / (high - low);
    Expr place = select(equal(high, low), 0.0, sector + directed(sector, share)) + delta * kSectors;
    place = place - floor(place / kSectors) * kSectors;
    place = select(place < 0.0, place + kSectors, place);
    place = select(place >= kSectors, place - kSectors, place);
    const Expr middle = low + directed(floor(place), place - floor(place)) * (high - low);
    return in_sector(floor(place), high, middle, low, {high, low, middle});
  });
}

// Eigen's maximum treats NaN in one way in a vector, and in another in the tail.
Results rgb_to_hsv(OpContext& op) {
  check_ordinary_below(op, op.input(0), INFINITY);
  return each_colour(op, 1, hsv_of);
}

Results hsv_to_rgb(OpContext& op) {
  check_ordinary_below(op, op.input(0), INFINITY);
  return each_colour(op, 1, [](const Colour& hsv) {
    const auto& [hue, saturation, value] = hsv;
    const Expr place = hue * kSectors;
    Colour colour = {abs(place - 3.0) - 1.0, 2.0 - abs(place - 2.0), 2.0 - abs(place - 4.0)};
    for (Expr& channel : colour) channel = (1.0 - saturation + saturation * min(max(channel, 0.0), 1.0)) * value;
    return colour;
  });
}

// Each channel of each image moves away from its mean.
Results adjust_contrast(OpContext& op) {
  const Tensor& images = op.input(0);
  op.require(images.rank() >= 3, "the shape {} must have 3 axes or more", images.shape());
  const Expr factor = op.input(1, 0)({});
  const Axes plane = {images.rank() - 3, images.rank() - 2};
  const Tensor total = reduce_axes(Op::kAdd, images.shape(), plane, images);
  const Expr share = 1.0 / number(images.type(), images.dim(plane[0]) * images.dim(plane[1]));
  return ir::map(images.shape(), [&](const Indices& i) {
    const Expr mean = total(outside(i, plane)) * share;
    return mean + factor * (images(i) - mean);
  });
}

constexpr OpRule kColourOps[] = {
    {"AdjustContrastv2", kNoCategory, {DType::kF32}, adjust_contrast},
    with_rare_values({"AdjustHue", kNoCategory, {DType::kF32}, adjust_hue}),
    with_rare_values({"AdjustSaturation", kNoCategory, {DType::kF32}, adjust_saturation}),
    with_rare_values({"HSVToRGB", kNoCategory, {DType::kF32, DType::kF64}, hsv_to_rgb}),
    with_rare_values({"RGBToHSV", kNoCategory, {DType::kF32, DType::kF64}, rgb_to_hsv}),
};

}  // namespace

std::span<const OpRule> colour_ops() { return kColourOps; }

}  // namespace xlalite::ops
