#include "schedule/prefetch.h"

#include "schedule/cost.h"

namespace xlalite::schedule {
namespace {

using namespace ir;

// Loops inside the vector loop jump from row to row. So each load from a large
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

// For many short runs that lie far apart, as the keys of one head do in a cache.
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

}  // namespace

void add_prefetches(FlatNest& nest, int vector_axis, const Indices& grid, const Machine& machine) {
  if (vector_axis + 1 < std::ssize(nest.axes)) prefetch_next_task(nest, grid, machine);
  prefetch_short_runs(nest, vector_axis, machine);
}

}  // namespace xlalite::schedule
