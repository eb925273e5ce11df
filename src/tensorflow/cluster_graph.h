// A cluster's function, or a piece of it, as a graph of TensorFlow. It has the user's own nodes, so errors name those.
#pragma once

#include "tensorflow/convert.h"

namespace xlalite::plugin {

// It shares the nodes that `function` came from, and needs `library` for as long as it lives.
std::unique_ptr<tf::Graph> graph_of_origins(const graph::Graph& function, const tf::FunctionLibraryDefinition& library);

// Our ops carry their function as an attribute, with the functions that it calls. XLA's passes would instantiate one in
// the graph's library four times, even with XLA off, which took an eighth of a model's first call.
std::string encode_cluster(const graph::Graph& function, const tf::FunctionLibraryDefinition& library, int version);
// Adds the functions that it calls to `library`.
std::unique_ptr<tf::Graph> decode_cluster(const tf::NodeDef& op, tf::FunctionLibraryDefinition& library);

}  // namespace xlalite::plugin
