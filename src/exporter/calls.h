// Made-up calls of a model, and the values at which a program's guards may change their minds about one.
#pragma once

#include "model/contents.h"

namespace xlalite::exporter {

using Place = ir::Guards::Source;
using Line = std::vector<Place>;  // Open sizes or elements that all get the same value.

class Call {
 public:
  explicit Call(std::vector<Dims> shapes) : shapes_(std::move(shapes)) {}

  const std::vector<Dims>& shapes() const { return shapes_; }
  int64_t at(const Place& place) const;
  void set(const Line& line, int64_t value);
  // The elements of its largest input, if no size were 0.
  double most_points() const;
  bool is_too_large() const { return most_points() > INT32_MAX; }

  // Writes the inputs over the first of `examples`, which have their types.
  void write_to(std::span<ir::Example> examples) const;

 private:
  std::vector<Dims> shapes_;
  std::map<std::pair<int, int>, int64_t> elements_;  // The bits of those that differ from the default.
};

// Values for the line, the nearest first: all small ones, ever fewer large ones, and those on each side of a condition.
// It uses `examples` as in `write_to`.
Dims values_worth_trying(const Call& call, const Line& line, const ir::Guards& guards, std::span<ir::Example> examples);

}  // namespace xlalite::exporter
