// A function as TensorFlow would run it, kept for an export.
#pragma once

#include "tensorflow/convert.h"

namespace xlalite::plugin {

// Assigns all ops to the CPU, since an export is for one. The graph never runs, so its variables need not move.
//
//   y = Tanh(x) on GPU:0   becomes   y = Tanh(x) on CPU:0
void move_to_cpu(tf::Graph& graph, tf::FunctionLibraryDefinition& library, const tf::Device& cpu);

// Returns the type that an export keeps the elements in (exporter/stand_ins.h).
DType exported_type(tf::DataType type);

struct CapturedGraph {
  // Converts the graph. Each large constant becomes one more argument, behind the function's own `parameters`.
  //
  //   x = _Arg() {index = 0};  w = Const() : f32[512, 512]   becomes   x = _Arg() {index = 0};  w = _Arg() {index = 1}
  void take(tf::Graph& source, const tf::FunctionLibraryDefinition& library, tf::Device* cpu, int parameters);

  std::optional<graph::Graph> function;
  std::vector<tf::Tensor> constants;
};

}  // namespace xlalite::plugin
