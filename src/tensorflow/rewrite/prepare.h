// TensorFlow takes loops and branches apart before the bridge sees them, unless they are marked not to be.
#pragma once

#include "flags/flags.h"
#include "tensorflow/convert.h"
#include "tensorflow/rewrite/devices.h"

namespace xlalite::plugin {

struct Surroundings {
  const flags::Flags& flags;
  int level;
  const Devices& devices;
  bool is_session;  // Each run may then ask for any part of the graph.
};

// Marks those that can be compiled as a whole, in the graph and in the functions that TensorFlow will inline. The graph
// still places as it would have, and prune.h has it run the same ops.
void keep_control_whole(tf::Graph& graph, tf::FunctionLibraryDefinition& library, const Surroundings& surroundings);

// Undoes that, for a cluster that TensorFlow runs: it is faster on the parts.
void release_control(tf::Graph& graph, tf::FunctionLibraryDefinition& library);

}  // namespace xlalite::plugin
