// Which of TensorFlow's kernels may run inside a cluster.
#pragma once

#include "tensorflow/convert.h"

namespace xlalite::plugin {

// Gives the attributes of ops/core/host_calls.h to each node that needs a kernel and can have one. The nodes' origins
// must be alive.
void mark_host_calls(graph::Graph& graph, tf::Device& cpu, int graph_version, bool is_session);

}  // namespace xlalite::plugin
