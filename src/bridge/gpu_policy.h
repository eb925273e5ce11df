// Which ops are compiled for a GPU.
#pragma once

#include <string>

#include "bridge/size_flow.h"

namespace xlalite::bridge {

// Why a supported op stays with TensorFlow there; empty if it need not.
std::string gpu_refusal_of(const graph::Graph& graph, const SizeFlow& sizes, int id);

}  // namespace xlalite::bridge
