#include <algorithm>

#include "base/error.h"
#include "gpu/schedule.h"
#include "gpu/teams.h"
#include "ir/gpu_geometry.h"

namespace xlalite::gpu {
namespace {

// To the passes, a warp is a vector. Launches that move less than 8 MB take about as long to start as to run.
constexpr passes::Machine kMachine{.vector_bytes = 4 * kWarp, .least_cycles_per_thread = 4e6, .is_gpu = true};
constexpr size_t kMostParameterWords = 448;  // With the symbols, a kernel's parameters may have 4 KiB.

// Groups that do not depend on each other become neighbours, and can then share a launch.
std::vector<passes::Group> by_level(std::vector<passes::Group> groups) {
  HashMap<int> levels;
  for (const passes::Group& group : groups) {
    int level = 0;
    for (const ir::Tensor& operand : operands_of(group)) level = std::max(level, levels[operand.hash()]);
    for (const ir::Tensor& result : group.results) levels[result.hash()] = level + 1;
  }
  std::ranges::stable_sort(groups, {}, [&](const passes::Group& group) { return levels[group.results[0].hash()]; });
  return groups;
}

}  // namespace

passes::Plan plan(const ir::Graph& graph, std::span<const passes::Overwrite> wishes, const passes::Trace& trace) {
  if (!graph.checks.empty()) throw Unsupported("on a GPU, no error may depend on data");
  const ir::Graph fused = passes::optimize(graph, kMachine, trace);
  passes::Plan result =
      passes::plan(by_level(passes::stitch(fused, kMachine, estimate)), fused, kMachine, wishes, schedule);
  size_t words = 0;
  for (passes::Launch& launch : result.launches) {
    const size_t own = address_count(launch.kernel) + 2;
    launch.joins_previous &= words + own <= kMostParameterWords;
    words = own + (launch.joins_previous ? words : 0);
  }
  return result;
}

}  // namespace xlalite::gpu
