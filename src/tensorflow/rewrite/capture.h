// A function as TensorFlow would run it, kept for an export.
#pragma once

#include "tensorflow/convert.h"

namespace xlalite::plugin {

// An export is for a CPU, wherever the model's ops and variables are. The graph never runs, so they need not move.
void move_to_cpu(tf::Graph& graph, tf::FunctionLibraryDefinition& library, const tf::Device& cpu);

// The type that an export keeps the elements in (exporter/stand_ins.h).
DType exported_type(tf::DataType type);

struct CapturedGraph {
  // Each large constant becomes one more argument, behind the function's own `parameters`.
  void take(tf::Graph& source, const tf::FunctionLibraryDefinition& library, tf::Device* cpu, int parameters);

  std::optional<graph::Graph> function;
  std::vector<tf::Tensor> constants;
};

}  // namespace xlalite::plugin
