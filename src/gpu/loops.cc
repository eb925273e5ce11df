#include <algorithm>
#include <ranges>
#include <utility>

#include "gpu/passes.h"
#include "ir/gpu_geometry.h"
#include "ir/range.h"
#include "ir/rewrite.h"
#include "schedule/cost.h"

namespace xlalite::gpu {
namespace {

using namespace ir;
using schedule::Assignment;
using schedule::FlatNest;
using schedule::typical;

// A loop that stands for one axis of the nest, and for those before it that every access walks through with it.
struct Run {
  int axis;
  Index extent;
};

std::vector<Place> accesses_of(const FlatNest& nest) {
  std::vector<Place> places;
  for (const Assignment& assignment : nest.assignments) places.push_back(assignment.target);
  for (const Expr& node : nodes_in(values_of(nest))) {
    if (node->op == Op::kLoad) places.push_back({node->source, node->indices[0]});
  }
  return places;
}

std::vector<Run> runs_of(const FlatNest& nest, int begin, int end) {
  Indices targets;
  for (const Assignment& assignment : nest.assignments) targets.push_back(assignment.target.offset);
  std::vector<Run> runs;
  for (int at = begin; at < end; ++at) {
    const Index& axis = nest.axes[at];
    const bool joins = at > begin &&
                       ((axis.axes() | nest.axes[at - 1].axes()) & schedule::bounding_axes(nest.axes)) == 0 &&
                       schedule::walked_as_one(nest.axes[at - 1], axis, values_of(nest), targets);
    if (!joins) runs.push_back({at, 1});
    runs.back() = {at, runs.back().extent * axis.as_atom()->extent()};
  }
  return runs;
}

// How many neighbouring elements a thread takes, so that its widest access has 128 bits.
int width_along(const FlatNest& nest, const Run& run) {
  constexpr int kMostOperations = 1600;
  constexpr int kMostAccesses = 128;
  const std::vector<Place> accesses = accesses_of(nest);
  int bytes = 0;
  for (const auto& [buffer, offset] : accesses) {
    if (stride_along(offset, nest.axes[run.axis]) == Index(1)) bytes = std::max(bytes, size_of(buffer.type()));
  }
  int width = bytes == 0 || (nest.axes[run.axis].axes() & schedule::bounding_axes(nest.axes)) != 0
                  ? 1
                  : ir::kWidestAccess / bytes;
  const int cost = cost_of(values_of(nest));
  while (width > 1 && (width * cost > kMostOperations || width * std::ssize(accesses) > kMostAccesses ||
                       typical(run.extent) < width))
    width /= 2;
  return width;
}

Index extent_at(const FlatNest& nest, const Run& run, const Indices& position) {
  return Rewriter({.leaf = replacing(nest.axes, position)})(run.extent);
}

// The assignments at `position`, and at the next ones along an axis.
std::vector<Assignment> unrolled(const FlatNest& nest, Indices position, int axis, int width) {
  std::vector<Assignment> all;
  for (int step = 0; step < width; ++step) {
    if (step > 0) position[axis] = position[axis] + 1;
    Rewriter at({.leaf = replacing(nest.axes, position)});
    for (const auto& [target, value, fold] : nest.assignments)
      all.push_back({{target.buffer, at(target.offset)}, at(value), fold});
  }
  return all;
}

// Adds an accumulator for each target that has none yet.
Block statements_for(const std::vector<Assignment>& assignments, std::vector<Accumulator>& accumulators) {
  Block block;
  for (const Assignment& assignment : assignments) {
    const Place& target = assignment.target;
    if (!assignment.fold) {
      block.push_back({Store{target, assignment.value}});
      continue;
    }
    auto found = std::ranges::find_if(accumulators, [&](const Accumulator& one) {
      return one.target.buffer == target.buffer && one.target.offset == target.offset;
    });
    if (found == accumulators.end()) found = accumulators.insert(found, {*assignment.fold, target});
    block.push_back({Update{static_cast<int>(found - accumulators.begin()), assignment.value}});
  }
  return block;
}

Block reduced(std::vector<Accumulator> accumulators, Block body) {
  if (accumulators.empty()) return body;
  return {{Reduction{std::move(accumulators), std::move(body)}}};
}

// Runs `body` if `count` is positive.
Block if_any(int id, const Index& count, Block body) {
  if (is_non_negative(count - 1)) return body;
  return {{Loop{Index::axis(id, min(count, 1)), std::move(body), {}}}};
}

// One thread's work on `width` results from `position` on.
Block work_of_thread(const FlatNest& nest, Indices position, int axis, int width, int first_id) {
  Indices loops;
  for (const Run& run : runs_of(nest, nest.spatial, static_cast<int>(nest.axes.size())))
    position[run.axis] = loops.emplace_back(Index::axis(first_id++, extent_at(nest, run, position)));
  std::vector<Accumulator> accumulators;
  Block block = statements_for(unrolled(nest, position, axis, width), accumulators);
  for (const Index& loop : loops | std::views::reverse) block = {{Loop{loop, std::move(block), {}}}};
  return reduced(std::move(accumulators), std::move(block));
}

}  // namespace

void schedule_by_threads(const FlatNest& nest, Kernel& kernel) {
  const std::vector<Run> runs = runs_of(nest, 0, nest.spatial);
  Indices position(nest.axes.size());
  if (runs.empty()) {
    kernel.body = work_of_thread(nest, position, 0, 1, 0);
    return;
  }
  const auto& [axis, extent] = runs.back();
  const int width = width_along(nest, runs.back());
  for (const Run& run : runs) {
    const int step = run.axis == axis ? width : 1;
    kernel.grid.push_back(Index::axis(static_cast<int>(kernel.grid.size()), ceil_div(run.extent, step)));
    position[run.axis] = kernel.grid.back() * step;
  }
  const auto id = static_cast<int>(kernel.grid.size());
  kernel.body = work_of_thread(nest, position, axis, width, id + 1);
  if (exact_quotient(extent, width)) return;

  const Index whole = floor_div(extent, width) - kernel.grid.back();
  const Index rest = Index::axis(id, max(1 - whole, 0) * floor_mod(extent, width));
  position[axis] = position[axis] + rest;
  kernel.body = if_any(id, whole, std::move(kernel.body));
  kernel.body.push_back({Loop{rest, work_of_thread(nest, position, axis, 1, id + 1), {}}});
}

bool schedule_transpose(const FlatNest& nest, Kernel& kernel) {
  constexpr size_t kMostTiles = 4;
  constexpr int kRow = ir::kWarp + 1;  // So that the elements of a column lie in different banks.
  const std::vector<Run> runs = runs_of(nest, 0, nest.spatial);
  const auto is_long = [](const Run& run) { return typical(run.extent) >= ir::kWarp / 2; };
  if (nest.spatial < std::ssize(nest.axes) || runs.size() < 2 || !is_long(runs.back())) return false;
  const Run& along = runs.back();
  const Run* across = nullptr;
  std::vector<Expr> tiled;
  for (const Expr& read : nodes_in(values_of(nest))) {
    if (read->op != Op::kLoad || !read->operands[0].is_true() || read->indices[0].reads_data()) continue;
    const auto stride = [&](const Run& run) { return stride_along(read->indices[0], nest.axes[run.axis]).value_or(0); };
    const auto own = std::ranges::find(runs, Index(1), stride);
    if (own == runs.end() || !is_long(*own) || typical(stride(along)) <= 1 || tiled.size() == kMostTiles) continue;
    if (across == nullptr) across = &*own;
    if (across == &*own) tiled.push_back(read);
  }
  if (tiled.empty()) return false;

  kernel.team = kBlock;
  Indices corner(nest.axes.size());
  for (const Run& run : runs) {
    const int step = &run == across || &run == &along ? ir::kWarp : 1;
    kernel.grid.push_back(Index::axis(static_cast<int>(kernel.grid.size()), ceil_div(run.extent, step)));
    corner[run.axis] = kernel.grid.back() * step;
  }
  const auto id = static_cast<int>(kernel.grid.size());
  const Index cell = Index::axis(id, int64_t{ir::kWarp} * ir::kWarp);
  const Index row = floor_div(cell, ir::kWarp);
  const Index column = floor_mod(cell, ir::kWarp);
  const auto position_of = [&](const Run& slow, const Run& fast) {
    Indices position = corner;
    position[slow.axis] = position[slow.axis] + row;
    position[fast.axis] = position[fast.axis] + column;
    return position;
  };
  const auto add_pass = [&](const Indices& position, Block body) {
    body = if_any(id + 2, along.extent - position[along.axis], std::move(body));
    body = if_any(id + 1, across->extent - position[across->axis], std::move(body));
    kernel.body.push_back({Loop{cell, std::move(body), {}, kBlock}});
  };

  const Indices reading = position_of(along, *across);
  const Indices writing = position_of(*across, along);
  Block fills;
  HashMap<Expr> from_tiles;
  for (const Expr& read : tiled) {
    kernel.scratch_bytes.emplace_back(ir::kWarp * kRow * size_of(read.type()));
    const Tensor tile = input(kernel.buffer_count() - 1, read.type(), {int64_t{ir::kWarp} * kRow});
    fills.push_back({Store{{tile, row * kRow + column}, Rewriter({.leaf = replacing(nest.axes, reading)})(read)}});
    from_tiles[Rewriter({.leaf = replacing(nest.axes, writing)})(read).hash()] = tile({column * kRow + row});
  }
  add_pass(reading, std::move(fills));

  Rewriter with_tiles({.load = [&](const Tensor& source, const Indices& at, const Expr& guard) {
    const Expr read = load(source, at, guard);
    return from_tiles.contains(read.hash()) ? from_tiles.at(read.hash()) : read;
  }});
  Block stores;
  for (const Assignment& one : unrolled(nest, writing, 0, 1))
    stores.push_back({Store{one.target, with_tiles(one.value)}});
  add_pass(writing, std::move(stores));
  return true;
}

Block share_in_team(const FlatNest& nest, const Kernel& kernel) {
  const auto depth = static_cast<int>(kernel.grid.size());
  const std::vector<Run> runs = runs_of(nest, depth, static_cast<int>(nest.axes.size()));
  Indices position = kernel.grid;
  position.resize(nest.axes.size());
  std::vector<Accumulator> accumulators;
  Block block;
  // The last extent counts in steps of `width`, from `first` on.
  const auto add_loop = [&](const Shape& extents, const Index& first, int width) {
    const Index point = Index::axis(depth, element_count(extents));
    const Indices digits = unflatten(point, extents);
    for (size_t at = 0; at < runs.size(); ++at)
      position[runs[at].axis] = at + 1 < runs.size() ? digits[at] : first + digits[at] * width;
    const int axis = runs.empty() ? 0 : runs.back().axis;
    block.push_back(
        {Loop{point, statements_for(unrolled(nest, position, axis, width), accumulators), {}, kernel.team}});
  };

  Shape extents;
  for (const Run& run : runs) extents.push_back(extent_at(nest, run, position));
  int width = runs.empty() ? 1 : width_along(nest, runs.back());
  while (runs.size() > 1 && width > 1 && !exact_quotient(extents.back(), width)) width /= 2;
  if (width == 1) {
    add_loop(extents, 0, 1);
  } else {
    const Index length = std::exchange(extents.back(), floor_div(extents.back(), width));
    add_loop(extents, 0, width);
    if (!exact_quotient(length, width)) add_loop({floor_mod(length, width)}, extents.back() * width, 1);
  }
  return reduced(std::move(accumulators), std::move(block));
}

}  // namespace xlalite::gpu
