#include "schedule/sum_tiles.h"

#include <algorithm>
#include <utility>

#include "ir/contraction.h"
#include "schedule/cost.h"

namespace xlalite::schedule {
namespace {

using namespace ir;

constexpr int64_t kLongestSide = 8;
constexpr int64_t kLeastStepsOfATile = 8;  // Shorter sums would mostly start and end.
constexpr int kMostOperationsOfATerm = 6;

// Whole tiles along the loop, and what is left over.
void add_tiles(const FlatNest& nest, int place, int side, std::vector<FlatNest>& parts) {
  const Index& extent = extent_of(nest.axes[place]);
  const Index rest = floor_mod(extent, side);
  parts.push_back(jammed(nest, place, 0, floor_div(extent, side), side));
  if (rest == 0) return;
  parts.push_back(rest.is_constant() ? jammed(nest, place, extent - rest, 1, static_cast<int>(rest.constant_term()))
                                     : jammed(nest, place, extent - rest, rest, 1));
}

}  // namespace

std::vector<FlatNest> sum_tiles_of(const FlatNest& nest, int vector_axis, int lanes, const Machine& machine) {
  if (vector_axis < 0 || nest.assignments.size() != 1 || nest.assignments[0].fold != Op::kAdd) return {};
  const Expr& term = nest.assignments[0].value;
  const Index& along = nest.axes[vector_axis];
  const bool folds_lanes = vector_axis >= nest.spatial;
  const int64_t terms = typical(element_count(extents_of(tail(nest.axes, nest.spatial))));
  // Many vectors along a spatial loop are sums enough.
  if (term->op != Op::kTerm || cost_of(std::span(&term, 1)) > kMostOperationsOfATerm ||
      terms < kLeastStepsOfATile * (folds_lanes ? lanes : 1) ||
      (!folds_lanes && typical(extent_of(along)) > lanes &&
       std::ranges::any_of(term->operands, [&](const Expr& x) { return !depends_on(x, along); })))
    return {};

  std::vector<int> places;
  for (int place = nest.spatial - 1; place >= 0; --place) {
    const Index& axis = nest.axes[place];
    const auto is_shared = [&](const Expr& factor) { return depends_on(factor, along) && !depends_on(factor, axis); };
    if (place != vector_axis && (bounding_axes(nest.axes) & axis.axes()) == 0 &&
        std::ranges::any_of(term->operands, is_shared))
      places.push_back(place);
  }
  std::vector<FlatNest> parts = {nest};
  const int64_t most_sums = machine.vector_registers * 3 / 4;
  int64_t sums = 1;
  constexpr size_t kMostSides = 2;
  for (const int place : std::span(places).first(std::min(places.size(), kMostSides))) {
    const int64_t extent = typical(extent_of(nest.axes[place]));
    const int64_t most = std::min({kLongestSide, most_sums / 3, most_sums / sums});
    const int64_t side = divided_up(extent, divided_up(std::max<int64_t>(extent, 1), most));
    // A second side that shares the same factor saves little, once there are sums enough to hide their latency.
    const bool shares_the_same =
        depends_on(term->operands[0], nest.axes[place]) == depends_on(term->operands[0], nest.axes[places[0]]);
    if (side < 2 || (shares_the_same && sums >= 4)) continue;
    for (const FlatNest& part : std::exchange(parts, {})) add_tiles(part, place, static_cast<int>(side), parts);
    sums *= side;
  }
  return sums > 1 ? parts : std::vector<FlatNest>();
}

}  // namespace xlalite::schedule
