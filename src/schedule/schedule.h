// Turns a fusion of tensors into a kernel of the loop IR.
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

// What a nest does at `position`, over flat buffers. Members that are not stored stay in registers.
std::vector<Assignment> assignments_of(const Nest& nest, const ir::Indices& position,
                                       const std::function<ir::Place(const ir::Tensor&, const ir::Indices&)>& place_of,
                                       const std::function<bool(const ir::Tensor&)>& is_stored);

// Each has one entry for each axis of a tensor.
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

// Turns one task's part of a matrix product into calls of the micro-kernel.
ir::Block schedule_product(const Product& product, const TaskLoops& task, const Buffers& buffers,
                           const ir::Machine& machine);

// The same for a skinny product (skinny_product.h), inside the loops of the grid.
ir::Block schedule_skinny_product(const ir::Tensor& product, const TaskLoops& task, const Buffers& buffers,
                                  const ir::Indices& grid, const ir::Machine& machine);

Scheduled schedule_loops(const Fusion& fusion, const ir::Machine& machine);

// For a scan, a scatter or a call, each of which is a kernel of its own.
Scheduled schedule_in_order(const ir::Tensor& tensor, const ir::Machine& machine);

}  // namespace xlalite::schedule
