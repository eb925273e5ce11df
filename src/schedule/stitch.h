// Groups tensors that share their outer axes into kernels, so that what one computes is still in cache for the next.
//
//   peak  = reduce max [i < 1000] [j < 100] x[i, j]
//   e     = map [i < 1000, j < 100] exp(x[i, j] - peak[i])
//   total = reduce add [i < 1000] [j < 100] e[i, j]
//   out   = map [i < 1000, j < 100] e[i, j] / total[i]
// becomes one fusion with the nests {peak}, {e, total} and {out}, and a tile of 8 rows. Only `out` is stored whole:
//   parallel [tile < 125]
//     for i < 8, j < 100:  peak
//     for i < 8, j < 100:  e, total
//     for i < 8, j < 100:  out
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

// Lists all that the members read. A tensor may come several times, and may be a member itself.
std::vector<ir::Tensor> operands_of(const Fusion& fusion);

struct Estimate {
  Tiling tiling;
  double elapsed;  // Cycles, with all the cores that it can use.
};

// Estimates the stages as one kernel. Gives nothing if they cannot be one.
using Estimator = std::function<std::optional<Estimate>(std::vector<Stage>&, const Members&)>;

// Gives the fusions in an order in which they can run. Tensors without elements are in no fusion.
std::vector<Fusion> stitch(const ir::Graph& graph, const ir::Machine& machine, const Estimator& estimate);

// Finds the fastest tiling. Gives nothing if no tiling keeps what the members share in cache.
std::optional<Estimate> best_tiling(std::vector<Stage>& stages, const Members& members, const ir::Machine& machine);
// Gives nothing unless all members are skinny products that threads can share in the same way.
std::optional<Estimate> tiling_of_skinny_products(const std::vector<Stage>& stages, const Members& members,
                                                  const ir::Machine& machine);

}  // namespace xlalite::schedule
