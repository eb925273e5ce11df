// The computed tensors of a graph, with what stitching and tiling need to know of each.
#pragma once

#include <array>
#include <map>
#include <vector>

#include "schedule/cost.h"
#include "schedule/product.h"

namespace xlalite::schedule {

struct Read {
  ir::Tensor source;
  int stage = -1;  // If the source is computed.
  int aligned_axes = ir::kMaxAxes;
  double bytes = 0;
};

struct Stage {
  ir::Tensor tensor;
  ir::Shape domain;
  Profile profile;
  std::optional<Product> product;
  int first_branching_axis;
  std::vector<Read> reads = {};
  std::vector<int> users = {};
  bool is_root = false;
  bool is_skinny = false;
  bool is_window = false;  // Neighbours along its last axis but one share most of their loads.
  std::map<std::array<int64_t, 4>, double> cycles_per_task = {};  // By tiling.
};

// Whether a large tensor follows from weights that take a fraction of its bytes, as quantised ones do. It is not kept.
inline bool is_decoded(const ir::Tensor& tensor, double stored_bytes, const ir::Machine& machine) {
  constexpr double kLeastGrowth = 3;
  return tensor->varies != ir::Varies::kWithCalls &&
         bytes_of(tensor) > std::max(kLeastGrowth * stored_bytes, static_cast<double>(machine.l2_bytes));
}

// Each after those that it reads. Tensors without elements are left out.
std::vector<Stage> stages_of(const ir::Graph& graph);

using Members = std::vector<int>;  // Stages, in ascending order.

inline bool contains(const Members& members, int stage) { return std::ranges::binary_search(members, stage); }

// Whether anything but the members needs the stage.
bool is_result(const Stage& stage, const Members& members);

// The members, in loop nests that can run in this order.
std::vector<Members> nests_of(const std::vector<Stage>& stages, const Members& members);

}  // namespace xlalite::schedule
