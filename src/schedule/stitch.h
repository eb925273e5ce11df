// Fuses tensors that share their outer axes into kernels, so that what one computes is still in cache for the next.
#pragma once

#include <vector>

#include "schedule/stage.h"

namespace xlalite::schedule {

// Tensors that are computed in the same loops. A member reads earlier members only if they are maps, and only at its
// own index, so those values stay in registers.
using Nest = std::vector<ir::Tensor>;

// The first `depth` axes of all tensors of a kernel are its parallel grid. The last of them advances by `tile`.
// Around a product, a later axis may be cut too, into strips.
struct Tiling {
  static constexpr int kNoAxis = -1;

  int depth = 0;
  int64_t tile = 1;
  int strip_axis = kNoAxis;
  int64_t strip = 0;
  double cycles = 0;  // On one core.
};

struct Fusion {
  std::vector<Nest> nests;
  std::vector<ir::Tensor> results;  // What other kernels, or the caller, read.
  Tiling tiling;
  std::vector<std::pair<ir::Tensor, int>> overwrites = {};  // Results, with the input whose place each may take.
};

Fusion fusion_of(const std::vector<Stage>& stages, const Members& members, const Tiling& tiling);

// With repetitions, and with the members that other members read.
std::vector<ir::Tensor> operands_of(const Fusion& fusion);

struct Estimate {
  Tiling tiling;
  double elapsed;  // Cycles, with all the cores that it can use.
};

// Gives nothing for stages that cannot be one kernel.
using Estimator = std::function<std::optional<Estimate>(std::vector<Stage>&, const Members&)>;

// In an order in which they can run. Tensors without elements are in no fusion.
std::vector<Fusion> stitch(const ir::Graph& graph, const ir::Machine& machine, const Estimator& estimate);

// Nothing if no tiling keeps what the members share in cache.
std::optional<Estimate> best_tiling(std::vector<Stage>& stages, const Members& members, const ir::Machine& machine);
// Nothing unless all are skinny products that threads can share alike.
std::optional<Estimate> tiling_of_skinny_products(const std::vector<Stage>& stages, const Members& members,
                                                  const ir::Machine& machine);

}  // namespace xlalite::schedule
