// Which of TensorFlow's kernels may run inside a cluster.
#pragma once

#include "tensorflow/convert.h"

namespace xlalite::plugin {

// Gives the attributes of ops/core/host_calls.h to each node that needs a kernel and can have one. The nodes' origins
// must be alive.
void mark_host_calls(graph::Graph& graph, tf::Device& cpu, int graph_version, bool is_session);
// The same for one node of `source` that could be compiled. Its origin keeps the reason for the cluster's own import.
void prefer_host_call(graph::Node& node, tf::Graph& source, const std::string& reason, tf::Device& cpu);

// Whether it is a product or a convolution.
bool is_heavy(const tf::Node& node);

}  // namespace xlalite::plugin
