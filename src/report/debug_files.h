// What the debugging flags write.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace xlalite::report {

// Writes xlalite_<number>_<name>.txt to the folder TF_DUMP_GRAPH_PREFIX, or a warning if that fails.
void write_debug_file(std::string_view name, const std::string& content);
// Writes each stage of a compilation as <name>_<stage>.
std::function<void(std::string_view stage, const std::string& content)> stage_writer(const std::string& name);

// Adds a line to the file in which `perf` looks up generated code.
void name_for_perf(std::span<const char> code, std::string_view name);

}  // namespace xlalite::report
