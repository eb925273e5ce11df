// Turns one task's part of a matrix product into calls of the micro-kernel.
#pragma once

#include <functional>

#include "ir/loop.h"
#include "schedule/product.h"

namespace xlalite::schedule {

// Each has one entry for each axis of a tensor.
struct TaskLoops {
  ir::Indices loops;
  ir::Indices position;  // In terms of the grid and the loops.
  ir::Indices room;      // The most that the extent of a loop can be.
};

// The kernel's memory.
struct Buffers {
  std::function<ir::Place(const ir::Tensor&, ir::Indices position)> place_of;
  std::function<ir::Tensor(DType, const ir::Index& count)> add_scratch;
};

ir::Block schedule_product(const Product& product, const TaskLoops& task, const Buffers& buffers,
                           const ir::Machine& machine);

}  // namespace xlalite::schedule
