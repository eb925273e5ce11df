// How one axis of a resized image lies over that of the original. Coordinates are computed in f32, step by step as
// TensorFlow does, since they choose the pixels.
#pragma once

#include "ops/core/helpers.h"

namespace xlalite::ops {

inline constexpr int kRowAxis = 1;
inline constexpr int kColumnAxis = 2;

// For each pixel of the result, one of those that it is made of.
struct Tap {
  Tensor sources;
  Tensor weights;
};

struct Stretch {
  Stretch(OpContext& op, int axis, const Index& from, const Index& to);

  Index change() const { return max(from, to) - min(from, to); }
  // A table with one entry for each pixel of the result.
  Tensor table(const std::function<Expr(const Expr& pixel)>& entry) const {
    return ir::map({to}, [&](const Indices& i) { return entry(number(DType::kF32, i[0])); });
  }
  Expr center(const Expr& pixel) const { return has_half_pixels ? (pixel + 0.5) * scale - 0.5 : pixel * scale; }
  Expr clamped(const Expr& source) const { return min(max(source, 0.0), number(DType::kF32, from - 1)); }
  Tensor sources(const std::function<Expr(const Expr& pixel)>& source) const {
    return table([&](const Expr& pixel) { return cast(DType::kI32, clamped(source(pixel))); });
  }
  // `position`, moved along the axis to its entry in `sources`.
  Indices moved(const Indices& position, const Tensor& sources) const {
    return with(position, axis, Index::of_value(sources({position[axis]})));
  }

  // Each in the order of its sources.
  std::vector<Tap> nearest_taps() const;
  std::vector<Tap> linear_taps() const;
  std::vector<Tap> cubic_taps() const;

  int axis;
  bool has_half_pixels;
  bool aligns_corners;
  Index from;
  Index to;
  Index ends;  // 1 if the first and the last pixels are aligned, else 0.
  Expr scale;
};

}  // namespace xlalite::ops
