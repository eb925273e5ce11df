#include "schedule/vectorize.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "ir/range.h"
#include "ir/rewrite.h"
#include "schedule/cost.h"

namespace xlalite::schedule {
namespace {

using namespace ir;

const Index& extent_of(const Index& axis) { return axis.as_atom()->extent(); }
Index with_extent(const Index& axis, const Index& extent) { return Index::axis(axis.as_atom()->id, extent); }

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
    if (inner == nest.spatial || (bounding_axes(nest.axes) & both) != 0 ||
        !walked_as_one(pair[0], pair[1], values_of(nest), offsets))
      continue;
    const Index merged = with_extent(pair[0], extent_of(pair[0]) * extent_of(pair[1]));
    nest.assignments = rewritten(nest.assignments, Rewriter({.leaf = replacing(pair, {0, merged})}));
    std::erase_if(nest.prefetches,
                  [&](const Prefetch& one) { return !walked_as_one(pair[0], pair[1], {}, {one.place.offset}); });
    for (Prefetch& one : nest.prefetches)
      one.place.offset = Rewriter({.leaf = replacing(pair, {0, merged})})(one.place.offset);
    nest.axes[inner - 1] = merged;
    nest.axes.erase(nest.axes.begin() + inner);
    if (inner < nest.spatial) --nest.spatial;
  }
}

// A packed operand keeps its shape, and so may read fields of bytes at a quotient and a remainder of its last axis.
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

// Several short last axes, as in a transpose of qubits, are unrolled together if each access then covers whole runs of
// memory. Shuffles take those apart.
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
  if (!std::ranges::all_of(targets_of(nest, false), covers_runs) ||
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

// The part of the nest in which axis `place` covers `count` blocks of `jam` iterations from `first` on, with each
// block unrolled. The copies of an assignment stay together, so that their stores can become one.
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

// Loops inside the vector loop jump from row to row, which hardware does not foresee. So each load from a large
// buffer also asks for its place in the next task.
void prefetch_next_task(FlatNest& nest, const Indices& grid, const Machine& machine) {
  if (grid.empty()) return;
  for (const Expr& node : nodes_in(values_of(nest))) {
    if (node->op != Op::kLoad || bytes_of(node->source) <= static_cast<double>(machine.l2_bytes)) continue;
    const std::optional<Index> step = stride_along(node->indices[0], grid.back());
    const int64_t bytes = step && !node->indices[0].reads_data() ? typical(*step) * size_of(node.type()) : 0;
    constexpr int64_t kPage = 4096;
    if (bytes >= kPage && bytes <= machine.l2_bytes / 4)
      nest.prefetches.push_back({{node->source, node->indices[0] + *step}, false});
  }
}

// Hardware finds neither the next of many short runs that lie far apart, as the keys of one head do in a cache.
void prefetch_short_runs(FlatNest& nest, int vector_axis, const Machine& machine) {
  constexpr int64_t kShortBytes = 512;
  constexpr int64_t kRunsAhead = 16;
  const int last = static_cast<int>(nest.axes.size()) - 1;
  if (vector_axis < 0 || last == 0 || nest.spatial > last) return;
  const Index& across = nest.axes[vector_axis == last ? last - 1 : last];
  for (const Expr& node : nodes_in(values_of(nest))) {
    if (node->op != Op::kLoad || bytes_of(node->source) <= static_cast<double>(machine.l2_bytes)) continue;
    const std::optional<Index> step = stride_along(node->indices[0], across);
    const int64_t run = typical(extent_of(nest.axes[vector_axis]));
    if (step && !node->indices[0].reads_data() && run * size_of(node.type()) <= kShortBytes &&
        typical(*step) >= 2 * run && typical(extent_of(across)) >= 2 * kRunsAhead)
      nest.prefetches.push_back({{node->source, node->indices[0] + *step * kRunsAhead}, false});
  }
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
    Loop result{.axis = nest_.axes[place], .body = from(place + 1, assignments), .interior = {}};
    if (place == vector_axis_) {
      result.lanes = lanes_;
      add_interior(result, place, assignments);
    }
    return {{std::move(result)}};
  }

  static Block statements(const std::vector<Assignment>& assignments) {
    Block block;
    int accumulator = 0;
    for (const Assignment& assignment : assignments) {
      if (assignment.fold) {
        block.push_back({Update{accumulator++, assignment.value}});
      } else {
        block.push_back({Store{assignment.target, assignment.value}});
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
    for (const Expr& node : nodes) {
      if (tests_uniform_borders && (node->axes & loop.axis.axes()) == 0) continue;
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
  return profile.operations > 200 ? 2 : 4;
}

}  // namespace

std::vector<Expr> values_of(const FlatNest& nest) {
  std::vector<Expr> values;
  for (const Assignment& assignment : nest.assignments) values.push_back(assignment.value);
  return values;
}

Block vectorize_last(FlatNest nest, const Indices& grid, const Machine& machine, int most_unrolled) {
  const int axis = static_cast<int>(nest.axes.size()) - 1;
  const int lanes = lanes_of(profile_of(nest.axes, nest.spatial, values_of(nest), {}, {}), machine);
  return LoopBuilder(std::move(nest), axis, grid, lanes, most_unrolled).build();
}

Block vectorize(FlatNest nest, const Indices& grid, const Machine& machine) {
  unroll_branching_loops(nest);
  split_last_loop(nest);
  collapse_loops(nest);
  if (std::optional<FlatNest> blocks = with_short_loops_unrolled(nest, machine))
    return vectorize_last(*std::move(blocks), grid, machine, 1);
  const Profile profile =
      profile_of(nest.axes, nest.spatial, values_of(nest), targets_of(nest, false), targets_of(nest, true));
  const VectorChoice choice = with_shared_loads(nest, choose_vector_axis(profile, machine));
  const int lanes = lanes_of(profile, machine);
  if (choice.axis + 1 < std::ssize(nest.axes)) prefetch_next_task(nest, grid, machine);
  prefetch_short_runs(nest, choice.axis, machine);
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
