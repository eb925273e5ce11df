// Makes a graph ready for TensorFlow's executor to run in the place of compiled code.
#pragma once

#include "tensorflow/convert.h"

namespace xlalite::plugin {

// Its nodes have been placed and optimised once. This does only what TensorFlow would have done after the bridge,
// oneDNN's rewrite above all, and takes apart the loops and branches that were kept whole.
absl::Status prepare_to_run(std::unique_ptr<tf::Graph>& graph, tf::FunctionLibraryDefinition& library,
                            tf::FunctionLibraryRuntime& runtime);

}  // namespace xlalite::plugin
