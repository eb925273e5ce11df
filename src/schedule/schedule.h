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

Scheduled schedule_loops(const Fusion& fusion, const ir::Machine& machine);

// For a scan, a scatter or a call, each of which is a kernel of its own.
Scheduled schedule_in_order(const ir::Tensor& tensor, const ir::Machine& machine);

}  // namespace xlalite::schedule
