// Keeps a cluster on a GPU from causing a copy to the CPU that TensorFlow would not make. Each such copy waits for all
// work that is queued.
//
// A cluster takes its int32 inputs in the CPU's memory, and gives there the int32 results that the CPU computes from
// shapes. All its other values are on the GPU. TensorFlow's kernels each have their own rule, which the plug-in notes.
#pragma once

#include <string>
#include <vector>

#include "bridge/size_flow.h"

namespace xlalite::bridge {

// Attributes of a node on a GPU: the places of the inputs and outputs that TensorFlow's kernel has in the CPU's memory.
inline constexpr char kCpuInputs[] = "_host_inputs";
inline constexpr char kCpuOutputs[] = "_host_outputs";

// Returns the places of the results that a cluster with this function gives in the CPU's memory.
std::vector<int> results_on_cpu(const graph::Graph& function);

// Gives a reason to each member of `clusters` that causes such a copy at a border, and returns whether there was any.
// That moves the borders, so the new clusters need the same check. Here TensorFlow leaves `ids` on the GPU:
//
//   ids = ArgMax(x, axis) {outside = "..."} : i32[?];  y = Cast(ids) {cluster = 0} : f32[?]
// becomes
//   ids = ArgMax(x, axis) {outside = "..."} : i32[?];  y = Cast(ids) {outside = "its int32 input is ..."} : f32[?]
bool leave_out_copies_to_cpu(const graph::Graph& graph, const SizeFlow& sizes,
                             const std::vector<std::vector<int>>& clusters, std::vector<std::string>& reasons);

}  // namespace xlalite::bridge
