// What only the running TensorFlow can tell the bridge about an op.
#pragma once

#include "tensorflow/rewrite/devices.h"

namespace xlalite::plugin {

// Marks the ops that must stay with TensorFlow, and those that are faster there (ops/core/host_kernels.h).
void apply_host_policy(graph::Graph& graph, const Devices& devices);

}  // namespace xlalite::plugin
