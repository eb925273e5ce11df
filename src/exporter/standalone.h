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

// Rewrites lookups, ops on strings and random ops. Drops what only TensorFlow's messages need, and the weights that
// nothing reads. Each node gets its whole path as its name. Throws NeedsTensorFlow with all the ops that are not
// compiled.
Standalone make_standalone(Request& request);

// From a message that starts with a node's name. The calls around the user's function are the export's own.
void drop_outer_calls(std::string& message);

}  // namespace xlalite::exporter
