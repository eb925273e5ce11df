// Once TensorFlow has taken a loop or a branch apart, it runs only the parts that a used result needs. This does the
// same for those that were kept whole: they lose their unused results, and the ops and inputs that only those need.
// Without it, a session would miss a placeholder that its fetch does not need, or take an element from an iterator.
#pragma once

#include "tensorflow/convert.h"

namespace xlalite::plugin {

// For a graph whose fetches are known. A function runs all its stateful ops, and a session only those that it needs.
void prune_control(tf::Graph& graph, tf::FunctionLibraryDefinition& library, bool is_session);

}  // namespace xlalite::plugin
