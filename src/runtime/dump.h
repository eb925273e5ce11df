// The files of tf_xla_clustering_debug.
#pragma once

#include <string>
#include <string_view>

namespace xlalite::runtime {

// Writes xlalite_<number>_<name>.txt to the folder TF_DUMP_GRAPH_PREFIX, or a warning if that fails.
void dump(std::string_view name, const std::string& content);

// One line on the standard error stream.
void warn(std::string_view message);

}  // namespace xlalite::runtime
