// Makes a function fit to run with no TensorFlow.
#pragma once

#include "exporter/export.h"
#include "exporter/random_ops.h"

namespace xlalite::exporter {

// What the function needs beside its programs.
struct Standalone {
  ServedOps served;
  std::vector<RandomStream> streams;  // They are among the request's weights.
  std::vector<model::StateVariable> state;
};

// Rewrites lookups, ops on strings and random ops, as lookups.h, stand_ins.h and random_ops.h show. Drops what only
// TensorFlow's messages need, and the weights that nothing reads. Each node gets its whole path as its name. Throws
// NeedsTensorFlow with all the ops that are not compiled.
//
//   unused = _Arg() {index = 1};  w = _Arg() {index = 2};                    Assert(ok, x);  y = Mul(x, w)
// becomes, if `x` is the only input,
//   unused = NoOp();              w = _Arg() {index = 1, is_weight = true};  Assert(ok);     y = Mul(x, w)
Standalone make_standalone(Request& request);

// Removes the calls around the user's function from a message that starts with a node's name. Those calls are the
// export's own.
void drop_outer_calls(std::string& message);

}  // namespace xlalite::exporter
