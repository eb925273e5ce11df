// Turns a fusion of tensors into a kernel of the loop IR. The examples use the notation of docs/ir.md, with names for
// the buffers.
#pragma once

#include <vector>

#include "ir/loop.h"
#include "schedule/stitch.h"
#include "schedule/vectorize.h"

namespace xlalite::schedule {

struct Scheduled {
  ir::Kernel kernel;
  std::vector<ir::Tensor> arguments;  // The tensor behind each of the kernel's arguments.
};

// Lists what a nest does at `position`, over flat buffers. Members that are not stored stay in registers.
//
//   e     = map [i < n, j < 100] exp(x[i, j])
//   total = reduce add [i < n] [j < 100] e[i, j]
// becomes, if only `total` is stored, one assignment with the fold `add`:
//   total[i] = exp(x[100 * i + j])
std::vector<Assignment> assignments_of(const Nest& nest, const ir::Indices& position,
                                       const std::function<ir::Place(const ir::Tensor&, const ir::Indices&)>& place_of,
                                       const std::function<bool(const ir::Tensor&)>& is_stored);

// The loops of one task. Each list has one entry for each axis of a tensor.
struct TaskLoops {
  ir::Indices loops;
  ir::Indices position;  // In terms of the grid and the loops.
  ir::Indices room;      // The most that the extent of a loop can be.
};

// The kernel's memory.
struct Buffers {
  // Puts `position` in the place of `axes`, and turns each load into one from a buffer.
  ir::Rewriter flattening(const ir::Indices& axes, const ir::Indices& position) const;

  std::function<ir::Place(const ir::Tensor&, ir::Indices position)> place_of;
  std::function<ir::Tensor(DType, const ir::Index& count)> add_scratch;
};

// Turns one task's part of a matrix product into calls of the micro-kernel. A table in scratch space tells it where
// each row of the left operand starts.
//
//   y = reduce add [i < 64, j < 32] [k < 128] a[i, k] * b[k, j]
// becomes, for a task that has all rows,
//   for i < 64:  starts[i] = index(128 * i)
//   multiply a[0] at starts[0] by f32 b[0] into y[0] in panels of 16, sizes [64, 32, 1, 128, ...]
ir::Block schedule_product(const Product& product, const TaskLoops& task, const Buffers& buffers,
                           const ir::Machine& machine);

// Turns one task's part of a skinny product (skinny_product.h) into vector loops that read several runs of the matrix
// at a time. `grid` has the loops around them.
//
//   y = reduce add [c < 64, 1] [1, k < 1024] term(x[k], w[c, k])
// becomes, for a task that has all columns,
//   for c < 16
//     reduce add into y[c], add into y[c + 16], add into y[c + 32], add into y[c + 48]
//       for k < 1024 by 2 x 8 lanes in [0, 1024)
//         update 0 with term(x[k], w[1024 * c + k])
//         update 1 with term(x[k], w[1024 * c + k + 16384])
//         ...
ir::Block schedule_skinny_product(const ir::Tensor& product, const TaskLoops& task, const Buffers& buffers,
                                  const ir::Indices& grid, const ir::Machine& machine);

// Turns a fusion of maps and reductions into a kernel. The tiling gives the grid, and each nest becomes loops in it.
//
//   peak = reduce max [i < 100000] [j < 16] x[i, j]
// becomes, with a tile of 128 rows,
//   parallel [tile < 782]
//     for i < min(128, -128 * tile + 100000)
//       reduce max into peak[128 * tile + i]
//         for j < 16 by 2 x 8 lanes in [0, 16)
//           update 0 with x[2048 * tile + 16 * i + j]
Scheduled schedule_loops(const Fusion& fusion, const ir::Machine& machine);

// Turns a scan, a scatter or a call into a kernel of its own. The loop along a scan, or over the updates of a scatter,
// runs in order.
//
//   y = scan add [i < 1, j < 100, k < 512] x[i, j, k]
// becomes, with vectors along k,
//   for k < 512:  y[k] = x[k]
//   for j < 99, k < 512:  y[512 * j + k + 512] = y[512 * j + k] + x[512 * j + k + 512]
Scheduled schedule_in_order(const ir::Tensor& tensor, const ir::Machine& machine);

}  // namespace xlalite::schedule
