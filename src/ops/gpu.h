// Which ops are compiled for a GPU.
#pragma once

#include <string>

#include "graph/graph.h"

namespace xlalite::ops {

// Why a supported op stays with TensorFlow there; empty if it need not.
std::string gpu_refusal_of(const graph::Graph& graph, int id);

}  // namespace xlalite::ops
