// From a cluster's function to the steps that the runtime takes, and the segments that those run.
#pragma once

#include "compiler/compile.h"
#include "runtime/control_flow.h"

namespace xlalite::compiler {

struct Partition {
  runtime::ControlFlow control_flow;
  std::vector<SegmentSource> segments;  // By their ids.
  // The function of the piece ~k, which TensorFlow runs for the one op of a step. Other pieces are segments.
  std::vector<graph::Graph> single_ops;
};

// The attribute `is_weight` of each argument says whether it is likely to stay the same.
Partition partition(const graph::Graph& function);

}  // namespace xlalite::compiler
