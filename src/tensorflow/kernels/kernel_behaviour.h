// How the running TensorFlow's kernels behave, where builds and settings differ.
#pragma once

#include "graph/graph.h"

namespace xlalite::plugin {

// Gives each node the attributes of ops/core/kernel_behaviour.h that apply to it.
void note_kernel_behaviour(graph::Graph& function, bool is_on_gpu);

}  // namespace xlalite::plugin
