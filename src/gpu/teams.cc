#include <algorithm>
#include <bit>

#include "gpu/passes.h"
#include "ir/gpu_geometry.h"
#include "ir/rewrite.h"

namespace xlalite::gpu {
namespace {

using namespace ir;
using schedule::Fusion;
using schedule::Nest;
using schedule::typical;

// From the data sheet of an H100: 3 TB/s, ten operations in the time of a byte, and 132 multiprocessors.
constexpr double kBytesPerLaunch = 8e6;
constexpr double kBytesPerOperation = 0.1;
constexpr double kThreadsToFillMemory = 32768;
constexpr int64_t kFewTasks = 2048;
constexpr size_t kMostTensors = 32;  // Each takes registers.

bool reduces(const Tensor& tensor) { return tensor->kind == TensorKind::kReduce; }

// Whether threads should share each sum, and not take one each. Neighbouring threads must read neighbouring elements.
bool is_shared_by_threads(const Tensor& sum) {
  const auto outer = std::span(sum->axes).first(sum.rank());
  if (outer.empty() || (schedule::points_of(outer) < kFewTasks && schedule::points_of(reduced_axes(sum)) >= ir::kWarp))
    return true;
  double balance = 0;
  for (const Expr& read : loads_in(sum->body)) {
    const Index offset = flat_offset(read->indices, read->source.shape());
    const auto is_contiguous = [&](const Index& axis) { return stride_along(offset, axis) == Index(1); };
    const int vote = (is_contiguous(sum->axes.back()) ? 1 : 0) - (std::ranges::any_of(outer, is_contiguous) ? 1 : 0);
    balance += vote * schedule::bytes_of(read->source);
  }
  return balance > 0;
}

// About four vectors of four for each thread, which keeps enough loads in flight.
int team_size(const Fusion& fusion, int depth, bool has_scratch) {
  constexpr int kLargest = 512;  // Leaves each thread 128 registers.
  int64_t longest = 1;
  bool is_open = false;
  for (const Nest& nest : fusion.nests) {
    const Index length = element_count(extents_of(std::span(nest[0]->axes).subspan(depth)));
    longest = std::max(longest, typical(length));
    is_open |= !length.is_constant();
  }
  const auto vectors = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(longest + 3) / 4));
  const bool has_few_tasks = schedule::points_of(std::span(fusion.nests[0][0]->axes).first(depth)) < kFewTasks / 4;
  const int64_t wanted = has_few_tasks ? vectors : vectors / 4;
  if (wanted <= 2 * ir::kWarp) return static_cast<int>(std::clamp<int64_t>(wanted, is_open ? ir::kWarp : 4, ir::kWarp));
  return has_scratch ? static_cast<int>(std::min<int64_t>(wanted, kLargest)) : kBlock;
}

// Whether each task reads only what it has computed itself.
bool tasks_are_apart(const Fusion& fusion, int depth) {
  HashSet members;
  const Shape& first = fusion.nests[0][0].shape();
  for (const Nest& nest : fusion.nests) {
    for (const Tensor& tensor : nest) {
      if (tensor.rank() < depth || (reduces(tensor) && tensor.rank() > depth) ||
          part(tensor.shape(), 0, depth) != part(first, 0, depth))
        return false;
      for (const Expr& read : loads_in(tensor->body)) {
        if (members.contains(read->source.hash()) && part(read->indices, 0, depth) != part(tensor->axes, 0, depth))
          return false;
      }
      members.insert(tensor.hash());
    }
  }
  return true;
}

}  // namespace

std::vector<Tensor> kept_on_chip(const Fusion& fusion) {
  std::vector<Tensor> kept;
  for (auto nest = fusion.nests.begin(); nest != fusion.nests.end(); ++nest) {
    const std::vector<Tensor> read_later = operands_of(Fusion{{nest + 1, fusion.nests.end()}, {}, {}});
    std::ranges::copy_if(*nest, std::back_inserter(kept), [&](const Tensor& tensor) {
      return std::ranges::count(read_later, tensor) > 0 && std::ranges::count(fusion.results, tensor) == 0;
    });
  }
  return kept;
}

std::optional<Teams> teams_for(const Fusion& fusion) {
  std::vector<Tensor> sums;
  for (const Nest& nest : fusion.nests) std::ranges::copy_if(nest, std::back_inserter(sums), reduces);
  const bool has_teams = !sums.empty() && std::ranges::all_of(sums, is_shared_by_threads);
  const int depth = (sums.empty() ? fusion.nests[0][0] : sums[0]).rank();
  if (fusion.nests.size() == 1) return Teams{depth, has_teams ? team_size(fusion, depth, /*has_scratch=*/false) : 1};
  if (!has_teams || !tasks_are_apart(fusion, depth)) return std::nullopt;

  int64_t scratch = 0;
  for (const Tensor& tensor : kept_on_chip(fusion))
    scratch += typical(element_count(tail(tensor.shape(), depth))) * size_of(tensor.type()) + ir::kWidestAccess;
  const int size = team_size(fusion, depth, scratch > 0);
  if (scratch * (ir::threads_per_block(size, /*has_scratch=*/true) / size) > ir::kMostSharedBytes) return std::nullopt;
  return Teams{depth, size};
}

std::optional<schedule::Estimate> estimate(std::vector<schedule::Stage>& stages, const schedule::Members& members) {
  if (!std::ranges::all_of(members, [&](int id) { return stages[id].tensor->has_free_loops(); })) return std::nullopt;
  const Fusion fusion = fusion_of(stages, members, {});
  const std::optional<Teams> teams = teams_for(fusion);
  if (!teams) return std::nullopt;

  HashMap<double> bytes_by_tensor;
  double work = 0;
  for (const int id : members) {
    const schedule::Stage& stage = stages[id];
    work += kBytesPerOperation * schedule::iterations_of(stage.tensor) * stage.profile.operations;
    for (const schedule::Read& read : stage.reads) {
      if (schedule::contains(members, read.stage)) continue;
      bytes_by_tensor[read.source.hash()] = std::max(bytes_by_tensor[read.source.hash()], read.bytes);
    }
  }
  for (const Tensor& result : fusion.results) bytes_by_tensor[result.hash()] = schedule::bytes_of(result);
  if (members.size() > 1 && bytes_by_tensor.size() > kMostTensors) return std::nullopt;
  for (const auto& [tensor, bytes] : bytes_by_tensor) work += bytes;
  const auto threads =
      static_cast<double>(schedule::points_of(std::span(fusion.nests[0][0]->axes).first(teams->depth)) * teams->size);
  return schedule::Estimate{{.depth = teams->depth, .cycles = work},
                            kBytesPerLaunch + work * std::max(kThreadsToFillMemory / std::max(threads, 1.0), 1.0)};
}

}  // namespace xlalite::gpu
