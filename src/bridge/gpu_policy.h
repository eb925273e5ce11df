// Which ops are compiled for a GPU.
#pragma once

#include <string>

#include "graph/graph.h"

namespace xlalite::ops {

bool is_on_gpu(const graph::Node& node);

// Why a supported op stays with TensorFlow there; empty if it need not.
std::string gpu_refusal_of(const graph::Graph& graph, int id);

}  // namespace xlalite::ops
