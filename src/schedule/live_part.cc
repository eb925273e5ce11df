#include "schedule/live_part.h"

#include <algorithm>

#include "schedule/cost.h"
#include "schedule/vectorize.h"

namespace xlalite::schedule {
namespace {

using namespace ir;

bool may_end_early(const Assignment& assignment) {
  const Expr& value = assignment.value;
  if (value->op != Op::kSelect) return value->op == Op::kOnlyWhere;
  const Expr& beyond = value->operands[2];
  return assignment.fold ? beyond == constant(identity_of(*assignment.fold, value.type()).value())
                         : beyond.is_constant();
}

// The nest with `count` iterations of one loop, from `first` on.
FlatNest with_part_of_loop(FlatNest nest, size_t place, const Index& first, const Index& count) {
  const Indices old = {nest.axes[place]};
  nest.axes[place] = Index::axis(old[0].as_atom()->id, count);
  nest.assignments = rewritten(nest.assignments, Rewriter({.leaf = replacing(old, {first + nest.axes[place]})}));
  nest.prefetches.clear();
  return nest;
}

}  // namespace

std::optional<Index> live_count(const Expr& condition, const Index& loop) {
  if (condition->op != Op::kHolds || !condition->reads_data) return std::nullopt;
  const Index& margin = condition->indices[0];
  const std::optional<Index> stride = stride_along(margin, loop);
  if (!stride || !stride->is_constant() || stride->constant_term() >= 0) return std::nullopt;
  return min(max(floor_div(margin - *stride * loop, -*stride) + 1, 0), extent_of(loop));
}

std::optional<Block> schedule_live_part(const FlatNest& nest, const Indices& grid, const Machine& machine) {
  if (nest.axes.empty() || nest.assignments.empty() || !std::ranges::all_of(nest.assignments, may_end_early))
    return std::nullopt;
  const Expr condition = nest.assignments[0].value->operands[0];
  const bool is_product = nest.assignments[0].fold && nest.assignments[0].value->op == Op::kOnlyWhere;
  size_t place = nest.axes.size() - 1;
  while (is_product && place > 0 && (condition->axes & nest.axes[place].axes()) == 0) --place;
  const std::optional<Index> count = live_count(condition, nest.axes[place]);
  const auto has_condition = [&](const Assignment& one) { return one.value->operands[0] == condition; };
  if (!count || (count->axes() & nest.axes[place].axes()) != 0 ||
      !std::ranges::all_of(nest.assignments, has_condition) ||
      (is_product && (nest.assignments.size() > 1 || (bounding_axes(nest.axes) & nest.axes[place].axes()) != 0)))
    return std::nullopt;

  FlatNest live = nest;
  FlatNest rest{nest.axes, static_cast<int>(nest.axes.size()), {}};
  // A member reads those before it in registers, with their conditions.
  Rewriter while_live({.node = [&](const Expr& node) { return node == condition ? boolean(true) : node; }});
  for (Assignment& assignment : live.assignments) {
    if (!assignment.fold && assignment.value->op == Op::kSelect)
      rest.assignments.push_back({assignment.target, assignment.value->operands[2], std::nullopt});
    assignment.value = while_live(assignment.value);
  }
  constexpr int kUnrolled = 4;
  live = with_part_of_loop(std::move(live), place, 0, *count);
  if (is_product) return vectorize(std::move(live), grid, machine);
  Block block = vectorize_last(std::move(live), grid, machine, kUnrolled);
  if (rest.assignments.empty()) return block;
  rest = with_part_of_loop(std::move(rest), place, *count, extent_of(nest.axes.back()) - *count);
  std::ranges::move(vectorize_last(std::move(rest), grid, machine, 1), std::back_inserter(block));
  return block;
}

}  // namespace xlalite::schedule
