// A function as TensorFlow would run it, kept for an export.
#pragma once

#include "tensorflow/convert.h"

namespace xlalite::plugin {

struct CapturedGraph {
  // Each large constant becomes one more argument, behind the function's own `parameters`.
  void take(const tf::Graph& source, const tf::FunctionLibraryDefinition& library, tf::Device* cpu, int parameters);

  std::optional<graph::Graph> function;
  std::vector<tf::Tensor> constants;
};

}  // namespace xlalite::plugin
