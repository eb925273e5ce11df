// Turns a cluster's function into the steps that the runtime takes, and the segments that those run.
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

// Cuts the function into steps, at every depth. The whole function and each loop also get one segment that does all of
// their work, where one program can. The steps inside serve the calls for which that program is missing or fails.
//
//   a = Tanh(x);  w = While(a) { Less(a, 100) } { Mul(a, 2) };  y = Exp(w)
// becomes
//   call: one segment for the whole function, or else
//     segment { Tanh(x) }
//     loop: one segment for the whole loop, or else
//       segment { Less(a, 100) }                       before the first iteration
//       segment { Mul(a, 2), Less(Mul(a, 2), 100) }    in each iteration
//     segment { Exp(w) }
//
// The attribute `is_weight` of each argument says whether it is likely to stay the same.
Partition partition(const graph::Graph& function);

}  // namespace xlalite::compiler
