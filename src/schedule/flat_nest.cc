#include "schedule/flat_nest.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "ir/range.h"
#include "schedule/cost.h"

namespace xlalite::schedule {

using namespace ir;

namespace {

Index with_extent(const Index& axis, const Index& extent) { return Index::axis(axis.as_atom()->id, extent); }

// A test of the outer axis becomes one of outer * (the extent of inner) + inner. The border of an image with a few
// channels then lets its rows be walked as one.
Rewriter with_flat_tests(const Index& outer, const Index& inner) {
  return Rewriter({.node = [=](const Expr& node) {
    if (node->op != Op::kHolds || node->reads_data || (node->axes & inner.axes()) != 0) return node;
    const std::optional<Index> stride = stride_along(node->indices[0], outer);
    if (stride != Index(1) && stride != Index(-1)) return node;
    return holds(node->indices[0] * extent_of(inner) + (stride == Index(1) ? inner : extent_of(inner) - 1 - inner));
  }});
}

}  // namespace

std::vector<Expr> values_of(const FlatNest& nest) {
  std::vector<Expr> values;
  for (const Assignment& assignment : nest.assignments) values.push_back(assignment.value);
  return values;
}

Indices targets_of(const FlatNest& nest, bool folded) {
  Indices offsets;
  for (const Assignment& assignment : nest.assignments) {
    if (assignment.fold.has_value() == folded) offsets.push_back(assignment.target.offset);
  }
  return offsets;
}

std::vector<Assignment> rewritten(std::vector<Assignment> assignments, Rewriter rewrite) {
  for (Assignment& assignment : assignments) {
    assignment.target.offset = rewrite(assignment.target.offset);
    assignment.value = rewrite(assignment.value);
  }
  return assignments;
}

void unroll_branching_loops(FlatNest& nest) {
  const std::vector<int> places = branching_axes(nest.axes, values_of(nest));
  if (places.empty()) return;
  std::vector<Assignment> all;
  for (const Indices& position : unrolled_positions(nest.axes, places)) {
    for (const Assignment& copy : rewritten(nest.assignments, Rewriter({.leaf = replacing(nest.axes, position)}))) {
      const auto has_same_target = [&](const Assignment& other) {
        return other.target.buffer == copy.target.buffer && other.target.offset == copy.target.offset;
      };
      if (const auto earlier = std::ranges::find_if(all, has_same_target); earlier != all.end()) {
        earlier->value = apply(copy.fold.value(), {earlier->value, copy.value});
      } else {
        all.push_back(copy);
      }
    }
  }
  nest.assignments = std::move(all);
  nest.prefetches.clear();
  for (const int place : places | std::views::reverse) {
    nest.axes.erase(nest.axes.begin() + place);
    if (place < nest.spatial) --nest.spatial;
  }
}

void collapse_loops(FlatNest& nest) {
  for (auto inner = std::ssize(nest.axes) - 1; inner > 0; --inner) {
    const Indices pair = {nest.axes[inner - 1], nest.axes[inner]};
    Indices offsets = extents_of(nest.axes);
    for (const Assignment& assignment : nest.assignments) offsets.push_back(assignment.target.offset);
    const AxisSet both = axis_bit(pair[0].as_atom()->id) | axis_bit(pair[1].as_atom()->id);
    if (inner == nest.spatial || (bounding_axes(nest.axes) & both) != 0) continue;
    constexpr int64_t kFewChannels = 12;
    const bool is_short = inner + 1 == nest.spatial && nest.spatial == std::ssize(nest.axes) &&
                          is_within(extent_of(pair[1]), kFewChannels + 1) && extent_of(pair[1]).is_constant();
    const FlatNest flat{
        {}, 0, is_short ? rewritten(nest.assignments, with_flat_tests(pair[0], pair[1])) : nest.assignments};
    if (!walked_as_one(pair[0], pair[1], values_of(flat), offsets)) continue;
    const Index merged = with_extent(pair[0], extent_of(pair[0]) * extent_of(pair[1]));
    nest.assignments = rewritten(flat.assignments, Rewriter({.leaf = replacing(pair, {0, merged})}));
    std::erase_if(nest.prefetches,
                  [&](const Prefetch& one) { return !walked_as_one(pair[0], pair[1], {}, {one.place.offset}); });
    for (Prefetch& one : nest.prefetches)
      one.place.offset = Rewriter({.leaf = replacing(pair, {0, merged})})(one.place.offset);
    nest.axes[inner - 1] = merged;
    nest.axes.erase(nest.axes.begin() + inner);
    if (inner < nest.spatial) --nest.spatial;
  }
}

void split_last_loop(FlatNest& nest) {
  if (nest.axes.empty() || nest.spatial != std::ssize(nest.axes) || nest.assignments.size() != 1) return;
  const Index last = nest.axes.back();
  const std::optional<Index> divisor = divisor_of(last, nest.assignments[0].value);
  if (!divisor || !divisor->is_constant() || divisor->constant_term() > kWidestShuffle ||
      !extent_of(last).is_constant())
    return;
  const Index outer = with_extent(last, floor_div(extent_of(last), *divisor));
  const Index inner = Index::axis(last.as_atom()->id + 1, *divisor);
  nest.assignments =
      rewritten(nest.assignments, Rewriter({.leaf = replacing(std::span(&last, 1), {outer * *divisor + inner})}));
  nest.prefetches.clear();
  nest.axes.back() = outer;
  nest.axes.push_back(inner);
  ++nest.spatial;
}

std::optional<FlatNest> with_short_loops_unrolled(const FlatNest& nest, const Machine& machine) {
  constexpr int kMostOperations = 50;
  if (nest.spatial != std::ssize(nest.axes) || cost_of(values_of(nest)) > kMostOperations) return std::nullopt;
  const auto points_from = [&](int axis) { return element_count(extents_of(tail(nest.axes, axis))); };
  int first = nest.spatial;
  while (first > 1 && points_from(first - 1).is_constant() && points_from(first - 1).constant_term() <= kWidestShuffle)
    --first;
  if (first + 2 > nest.spatial || points_from(first) == 0 ||
      typical(extent_of(nest.axes[first - 1])) * 4 < machine.vector_bytes)
    return std::nullopt;
  const auto covers_runs = [&](const Index& offset) {
    const std::optional<Index> stride = stride_along(offset, nest.axes[first - 1]);
    return stride && (*stride == points_from(first) || is_within(*stride, 2));
  };
  const auto loads_runs = [&](const Expr& node) { return node->op != Op::kLoad || covers_runs(node->indices[0]); };
  if (!std::ranges::all_of(targets_of(nest, /*folded=*/false), covers_runs) ||
      !std::ranges::all_of(nodes_in(values_of(nest)), loads_runs))
    return std::nullopt;

  std::vector<int> places(nest.spatial - first);
  std::iota(places.begin(), places.end(), first);
  FlatNest blocks{part(nest.axes, 0, first), first, {}};
  for (const Assignment& assignment : nest.assignments) {
    for (const Indices& position : unrolled_positions(nest.axes, places))
      blocks.assignments.push_back(rewritten({assignment}, Rewriter({.leaf = replacing(nest.axes, position)}))[0]);
  }
  return blocks;
}

std::optional<FlatNest> with_lines_unrolled(const FlatNest& nest) {
  constexpr int kLeastShortLoops = 3;
  constexpr int64_t kShort = 4;
  constexpr int64_t kLine = 16;
  constexpr int64_t kMostMoves = 128;
  const auto is_short = [](const Index& axis) {
    return extent_of(axis).is_constant() && is_within(extent_of(axis) - 1, kShort);
  };
  const std::vector<Expr> values = values_of(nest);
  if (nest.spatial != std::ssize(nest.axes) || nest.spatial <= kLeastShortLoops || bounding_axes(nest.axes) != 0 ||
      !std::ranges::all_of(std::span(nest.axes).last(kLeastShortLoops), is_short) ||
      cost_of(values) > kShort * std::ssize(values))
    return std::nullopt;
  Indices offsets = targets_of(nest, /*folded=*/false);
  for (const Expr& node : nodes_in(values)) {
    if (node->op == Op::kLoad) offsets.push_back(node->indices[0]);
  }
  std::vector<int> places;
  FlatNest rolled;
  auto moves = std::ssize(values);
  for (int place = nest.spatial - 1; place >= 0; --place) {
    const Index& axis = nest.axes[place];
    const auto stays_in_a_line = [&](const Index& offset) {
      return is_within(stride_along(offset, axis).value_or(0) - 1, kLine - 1);
    };
    if (is_short(axis) && std::ranges::any_of(offsets, stays_in_a_line) &&
        moves * typical(extent_of(axis)) <= kMostMoves) {
      moves *= typical(extent_of(axis));
      places.insert(places.begin(), place);
    } else {
      rolled.axes.insert(rolled.axes.begin(), axis);
    }
  }
  rolled.spatial = static_cast<int>(rolled.axes.size());
  for (const Indices& position : unrolled_positions(nest.axes, places))
    std::ranges::move(rewritten(nest.assignments, Rewriter({.leaf = replacing(nest.axes, position)})),
                      std::back_inserter(rolled.assignments));
  return rolled;
}

FlatNest jammed(const FlatNest& nest, int place, const Index& first, const Index& count, int jam) {
  FlatNest result{nest.axes, nest.spatial, {}};
  result.axes[place] = with_extent(nest.axes[place], count);
  const Index block = count == 1 ? 0 : result.axes[place];
  std::vector<std::vector<Assignment>> copies;
  for (int step = 0; step < jam; ++step) {
    const auto leaf = replacing(std::span(&nest.axes[place], 1), {first + block * jam + step});
    copies.push_back(rewritten(nest.assignments, Rewriter({.leaf = leaf})));
  }
  for (size_t i = 0; i < nest.assignments.size(); ++i) {
    for (const std::vector<Assignment>& copy : copies) result.assignments.push_back(copy[i]);
  }
  return result;
}

}  // namespace xlalite::schedule
