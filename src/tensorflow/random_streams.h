// The common random ops with state, as a small op with that state and a stateless op that is compiled.
#pragma once

#include "tensorflow/convert.h"

namespace xlalite::plugin {

// Takes a shape, and gives the key and the counter from which TensorFlow's kernel would draw that many numbers.
inline constexpr const char* kRandomStreamOp = "_XlaliteRandomStream";

void register_random_streams();

// The numbers stay the same, bit for bit.
void split_off_random_streams(tf::Graph& graph);

}  // namespace xlalite::plugin
