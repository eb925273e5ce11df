// In a tf.function, Grappler simplifies a loop or a branch only once TensorFlow has taken it apart. That changes
// values: log(1 + x) becomes log1p(x), and x * 0 becomes 0. So those that were kept whole get the same from here.
#pragma once

#include "tensorflow/convert.h"
#include "tensorflow/core/protobuf/config.pb.h"

namespace xlalite::plugin {

// Folds constants and rewrites arithmetic in their functions, as far as `config` lets Grappler do so.
void simplify_control(const tf::Graph& graph, tf::FunctionLibraryDefinition& library, const tf::ConfigProto& config);

}  // namespace xlalite::plugin
