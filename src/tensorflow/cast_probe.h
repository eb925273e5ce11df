// C++ leaves open what becomes of a float that an integer cannot hold, and builds of TensorFlow differ. So we ask.
#pragma once

#include "graph/graph.h"

namespace xlalite::plugin {

// Gives ops::kSaturatingLanes to each Cast that it applies to.
void note_cast_behaviour(graph::Graph& function);

}  // namespace xlalite::plugin
