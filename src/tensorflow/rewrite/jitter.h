// tf_introduce_floating_point_jitter_to_tensors: adds a constant to the tensors that it names.
#pragma once

#include "flags/flags.h"
#include "tensorflow/convert.h"

namespace xlalite::plugin {

absl::Status add_jitter(tf::Graph& graph, const flags::Flags& flags);

}  // namespace xlalite::plugin
