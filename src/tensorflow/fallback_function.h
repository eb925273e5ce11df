// Our graph of a cluster, or of a piece of one, as a function for TensorFlow to run.
#pragma once

#include "tensorflow/convert.h"

namespace xlalite::plugin {

using OriginalOf = std::function<const tf::Node&(const graph::Node&)>;

// It has the user's own nodes, so that TensorFlow's errors are the same inside the function.
void add_fallback_function(const std::string& name, const graph::Graph& function, const OriginalOf& original_of,
                           tf::FunctionLibraryDefinition& library);

}  // namespace xlalite::plugin
