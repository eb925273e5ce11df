// What the debugging flags write, and warnings.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace xlalite::runtime {

// Writes xlalite_<number>_<name>.txt to the folder TF_DUMP_GRAPH_PREFIX, or a warning if that fails.
void dump(std::string_view name, const std::string& content);
// Dumps each stage of a compilation as <name>_<stage>.
std::function<void(std::string_view stage, const std::string& content)> dumper_for(const std::string& name);

// One line on the standard error stream.
void warn(std::string_view message);
// The same, unless the process has had this message.
void warn_once(const std::string& message);

// Adds a line to the file in which `perf` looks up generated code.
void name_for_perf(std::span<const char> code, std::string_view name);

}  // namespace xlalite::runtime
