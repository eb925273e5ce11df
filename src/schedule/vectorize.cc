#include "schedule/vectorize.h"

#include <algorithm>
#include <set>
#include <utility>

#include "ir/range.h"
#include "ir/rewrite.h"
#include "schedule/cost.h"
#include "schedule/prefetch.h"
#include "schedule/sum_tiles.h"

namespace xlalite::schedule {
namespace {

using namespace ir;

// Whether index >= 0 on most of the iterations, so that the rest is a border.
bool mostly_holds(const Index& index, const Indices& axes) {
  int64_t least = typical(index);
  int64_t most = least;
  for (const Index& axis : axes) {
    const std::optional<Index> stride = stride_along(index, axis);
    if (!stride) return false;
    const int64_t span = typical(*stride) * (typical(extent_of(axis)) - 1);
    (span < 0 ? least : most) += span;
  }
  return most >= -2 * least;
}

// The statements inside a perfect nest of scalar loops and a reduction.
Block& innermost(Block& block) {
  if (auto* loop = std::get_if<Loop>(&block[0].what)) return innermost(loop->body);
  auto* reduction = std::get_if<Reduction>(&block[0].what);
  return reduction == nullptr ? block : innermost(reduction->body);
}

// Sums of products whose loads set the pace, such as windows. If neighbours along an outer axis share loads, a few of
// them are unrolled into one body.
VectorChoice with_shared_loads(const FlatNest& nest, VectorChoice choice) {
  const auto count = [](const FlatNest& part, std::initializer_list<Op> ops) {
    const auto is_counted = [&](const Expr& node) { return std::ranges::count(ops, node->op) > 0; };
    return static_cast<double>(std::ranges::count_if(nodes_in(values_of(part)), is_counted));
  };
  constexpr double kMostTerms = 32;
  const double terms = count(nest, {Op::kMulAdd, Op::kTerm});
  const double loads = count(nest, {Op::kLoad});
  const int place = std::min(choice.axis, nest.spatial) - 1;
  if (choice.jam > 1 || place < 0 || terms < 3 || terms > kMostTerms || loads < 1.5 * terms ||
      (bounding_axes(nest.axes) & nest.axes[place].axes()) != 0)
    return choice;
  const Index& extent = extent_of(nest.axes[place]);
  int jam = 4;
  for (const int other : {7, 6, 5, 4}) jam = exact_quotient(extent, other) ? other : jam;
  if (typical(extent) < jam ||
      count(jammed(nest, place, 0, floor_div(extent, jam), jam), {Op::kLoad}) > 0.6 * jam * loads)
    return choice;
  return {.axis = choice.axis, .jam_axis = place, .jam = jam, .shares_loads = true};
}

class LoopBuilder {
 public:
  LoopBuilder(FlatNest nest, int vector_axis, const Indices& grid, int lanes, int most_unrolled)
      : nest_(std::move(nest)), vector_axis_(vector_axis), grid_(grid), lanes_(lanes), most_unrolled_(most_unrolled) {}

  // Cuts a last loop of sums, which is not the vector loop, where a test of it alone changes its result.
  LoopBuilder& peel_borders() {
    constexpr size_t kMostParts = 5;
    const Index& last = nest_.axes.back();
    if (vector_axis_ >= nest_.spatial || !extent_of(last).is_constant()) return *this;
    std::set<int64_t> ends = {extent_of(last).constant_term()};
    for (const Expr& node : nodes_in(values_of(nest_))) {
      const std::optional<Index> stride = node->op == Op::kHolds ? stride_along(node->indices[0], last) : std::nullopt;
      const Index at_start = stride ? node->indices[0] - *stride * last : last;
      if (!stride || *stride == 0 || !stride->is_constant() || !at_start.is_constant()) continue;
      const Index end = stride->constant_term() > 0 ? ceil_div(-at_start, *stride) : floor_div(at_start, -*stride) + 1;
      if (is_within(end - 1, extent_of(last))) ends.insert(end.constant_term());
    }
    if (ends.size() > 1 && ends.size() <= kMostParts) ends_of_parts_ = std::move(ends);
    return *this;
  }

  Block build() const { return from(0, nest_.assignments); }

 private:
  // The loops from `place` inwards, with the reduction around the first reduced one.
  Block from(int place, const std::vector<Assignment>& assignments) const {
    if (place != nest_.spatial || place == std::ssize(nest_.axes)) return loop(place, assignments);
    Reduction reduction{{}, loop(place, assignments)};
    for (const Assignment& assignment : assignments) {
      if (assignment.fold) reduction.accumulators.push_back({*assignment.fold, assignment.target});
    }
    return {{std::move(reduction)}};
  }

  Block loop(int place, const std::vector<Assignment>& assignments) const {
    if (place == std::ssize(nest_.axes)) return statements(assignments);
    if (place + 1 == std::ssize(nest_.axes) && !ends_of_parts_.empty()) return in_parts(assignments);
    Loop result{.axis = nest_.axes[place], .body = from(place + 1, assignments), .interior = {}};
    if (place == vector_axis_) {
      result.lanes = lanes_;
      add_interior(result, place, assignments);
    }
    return {{std::move(result)}};
  }

  // The last loop as one for each of its parts, in which the tests of the border have known results.
  Block in_parts(const std::vector<Assignment>& assignments) const {
    const Indices whole = {nest_.axes.back()};
    Block block;
    for (int64_t begin = 0; const int64_t end : ends_of_parts_) {
      const Index axis = Index::axis(whole[0].as_atom()->id, end - begin);
      const Rewriter moved({.leaf = replacing(whole, {axis + std::exchange(begin, end)})});
      block.emplace_back(Loop{axis, statements(rewritten(assignments, moved)), {}});
    }
    return block;
  }

  static Block statements(const std::vector<Assignment>& assignments) {
    Block block;
    int accumulator = 0;
    for (const Assignment& assignment : assignments) {
      if (assignment.fold) {
        block.emplace_back(Update{accumulator++, assignment.value});
      } else {
        block.emplace_back(Store{assignment.target, assignment.value});
      }
    }
    return block;
  }

  // Narrows the loop's interior to where the border conditions hold, and returns those conditions.
  HashSet bound_interior(Loop& loop, int place, int64_t& typical_vectors) const {
    const Indices all_axes = joined({grid_, nest_.axes});
    AxisSet inner = 0;
    for (const Index& axis : std::span(nest_.axes).subspan(place + 1)) inner |= axis_bit(axis.as_atom()->id);

    HashSet borders;
    Index end = extent_of(loop.axis);
    Index all_hold = 1;
    const std::vector<Expr> nodes = nodes_in(values_of(nest_));
    // Where all lanes agree, a choice of pieces is a branch, and a border of zeros is a choice of address.
    const auto is_uniform_choice = [&](const Expr& node) {
      return node->op == Op::kSelect && !node->operands[0]->reads_data &&
             (node->operands[0]->axes & loop.axis.axes()) == 0;
    };
    const bool tests_uniform_borders = inner == 0 && std::ranges::all_of(nodes, [&](const Expr& node) {
                                         return !is_uniform_choice(node) || chooses_piece(node) || is_zero_border(node);
                                       });
    HashSet branches;
    for (const Expr& node : nodes) {
      if (is_uniform_choice(node) && chooses_piece(node)) branches.insert(node->operands[0].hash());
    }
    for (const Expr& node : nodes) {
      if ((tests_uniform_borders && (node->axes & loop.axis.axes()) == 0) || branches.contains(node.hash())) continue;
      if (!ends_of_parts_.empty() && node->axes == nest_.axes.back().axes()) continue;
      if (node->op != Op::kHolds || node->reads_data || !mostly_holds(node->indices[0], all_axes)) continue;
      const std::optional<Index> least = least_over(node->indices[0], inner);
      const std::optional<Index> stride = least ? stride_along(*least, loop.axis) : std::nullopt;
      if (!stride || !stride->is_constant()) continue;
      const Index at_start = *least - *stride * loop.axis;
      if (stride->constant_term() > 0) {
        loop.interior_begin = max(loop.interior_begin, ceil_div(-at_start, *stride));
      } else if (stride->constant_term() < 0) {
        end = min(end, floor_div(at_start, -*stride) + 1);
      } else {
        all_hold = min(all_hold, at_start + 1);
      }
      borders.insert(node.hash());
    }
    loop.interior_end = end * max(all_hold, 0);
    typical_vectors = typical(end) / lanes_ - (typical(loop.interior_begin) + lanes_ - 1) / lanes_;
    return borders;
  }

  void add_interior(Loop& loop, int place, const std::vector<Assignment>& assignments) const {
    int64_t vectors = 0;
    const HashSet borders = bound_interior(loop, place, vectors);
    const Index& extent = extent_of(loop.axis);
    if (vectors < 1 && extent.is_constant()) return;

    // Vectors that are left over take the slower, masked body.
    loop.unroll = most_unrolled_;
    while (loop.unroll > 1 && (vectors < loop.unroll || vectors % loop.unroll > vectors / 8)) --loop.unroll;
    const auto without_borders = [&](const Expr& node) { return borders.contains(node.hash()) ? boolean(true) : node; };
    loop.interior = from(place + 1, rewritten(assignments, Rewriter({.node = without_borders})));
    for (const Prefetch& prefetch : nest_.prefetches) {
      if (stride_along(prefetch.place.offset, loop.axis) == Index(1)) innermost(loop.interior).push_back({prefetch});
    }
    if (borders.empty() && exact_quotient(extent, loop.unroll * lanes_)) loop.body.clear();
  }

  FlatNest nest_;
  int vector_axis_;
  const Indices& grid_;
  int lanes_;
  int most_unrolled_;
  std::set<int64_t> ends_of_parts_;  // Of the last loop. Empty if that stays whole.
};

// Independent vectors hide the latency of a long chain. Four win even where they spill registers.
int most_unrolled(const Profile& profile, const Indices& grid, bool has_a_sum_in_each_lane) {
  constexpr double kLeastUnrolledIterations = 4096;  // Below this the call costs more than the loop.
  double iterations = 1;
  for (const int64_t extent : profile.extents) iterations *= static_cast<double>(extent);
  for (const Index& axis : grid) iterations *= static_cast<double>(typical(extent_of(axis)));
  if (iterations < kLeastUnrolledIterations || profile.operations > 400) return 1;
  constexpr int kFewOperations = 10;
  if (has_a_sum_in_each_lane && profile.operations <= kFewOperations) return 8;  // To keep two multipliers busy.
  // So do the results of one body. More copies of those would only take longer to compile.
  constexpr int kManyResults = 8;
  const auto results = std::ranges::count(profile.accesses, Access::Kind::kStore, &Access::kind);
  return profile.operations > 200 || results >= kManyResults ? 2 : 4;
}

}  // namespace

Block vectorize_last(FlatNest nest, const Indices& grid, const Machine& machine, int most_unrolled) {
  const int axis = static_cast<int>(nest.axes.size()) - 1;
  const int lanes = lanes_of(profile_of(nest.axes, nest.spatial, values_of(nest), {}, {}), -1, machine);
  return LoopBuilder(std::move(nest), axis, grid, lanes, most_unrolled).build();
}

Block vectorize(FlatNest nest, const Indices& grid, const Machine& machine) {
  unroll_branching_loops(nest);
  split_last_loop(nest);
  collapse_loops(nest);
  if (std::optional<FlatNest> blocks = with_short_loops_unrolled(nest, machine))
    return vectorize_last(*std::move(blocks), grid, machine, 1);
  const Profile profile = profile_of(nest.axes, nest.spatial, values_of(nest), targets_of(nest, /*folded=*/false),
                                     targets_of(nest, /*folded=*/true));
  const VectorChoice choice = with_shared_loads(nest, choose_vector_axis(profile, machine));
  // A vector of whole runs, or of 8 lanes or more, beats single moves.
  const auto is_gathered = [&](const Access& access) {
    return access.strides[choice.axis] != 0 && access.strides[choice.axis] != 1;
  };
  if (choice.axis < 0 || profile.extents[choice.axis] < 4 ||
      (profile.extents[choice.axis] < 8 && std::ranges::any_of(profile.accesses, is_gathered))) {
    if (std::optional<FlatNest> moves = with_lines_unrolled(nest))
      return LoopBuilder(*std::move(moves), -1, grid, 1, 1).build();
  }
  const int lanes = lanes_of(profile, choice.axis, machine);
  if (std::vector<FlatNest> tiles = sum_tiles_of(nest, choice.axis, lanes, machine); !tiles.empty()) {
    constexpr int kSumsOfTwoMultipliers = 8;
    Block block;
    for (FlatNest& tile : tiles) {
      const int unroll = std::clamp(kSumsOfTwoMultipliers / static_cast<int>(tile.assignments.size()), 1, 2);
      std::ranges::move(LoopBuilder(std::move(tile), choice.axis, grid, lanes, unroll).peel_borders().build(),
                        std::back_inserter(block));
    }
    return block;
  }
  add_prefetches(nest, choice.axis, grid, machine);
  const bool has_a_sum_in_each_lane =
      choice.axis < nest.spatial && nest.assignments.size() == 1 && nest.assignments[0].value->op == Op::kTerm;
  if (choice.jam == 1)
    return LoopBuilder(nest, choice.axis, grid, lanes, most_unrolled(profile, grid, has_a_sum_in_each_lane)).build();

  const Index extent = extent_of(nest.axes[choice.jam_axis]);
  const Index blocks = floor_div(extent, choice.jam);
  Block block;
  const auto add_part = [&](const Index& first, const Index& count, int jam) {
    if (count == 0) return;
    FlatNest part = jammed(nest, choice.jam_axis, first, count, jam);
    if (const Index& parts = extent_of(nest.axes.back()); parts == choice.parts && choice.parts > 1)
      part = jammed(part, part.spatial - 1, 0, 1, choice.parts);
    int vector_axis = choice.axis;
    // The few blocks of a tile share cache lines, so they run inside the vector loop.
    constexpr int64_t kMostInside = 64;
    if (!choice.shares_loads && choice.jam_axis + 1 == vector_axis && vector_axis < part.spatial &&
        typical(extent) <= kMostInside) {
      std::swap(part.axes[choice.jam_axis], part.axes[vector_axis--]);
    }
    std::ranges::move(LoopBuilder(std::move(part), vector_axis, grid, lanes, 1).build(), std::back_inserter(block));
  };
  add_part(0, blocks, choice.jam);
  add_part(blocks * choice.jam, floor_mod(extent, choice.jam), 1);
  return block;
}

}  // namespace xlalite::schedule
