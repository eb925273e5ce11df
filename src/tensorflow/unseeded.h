// Random ops with no seed.
#pragma once

#include "tensorflow/convert.h"

namespace xlalite::plugin {

// No one can tell the stream of such an op. So a kernel draws only a seed, and a stateless op, which is compiled, draws
// the numbers.
void give_seeds_to_unseeded_ops(tf::Graph& graph);

}  // namespace xlalite::plugin
