// What a dumped call should give, and how another outcome differs from that.
#pragma once

#include "report/cluster_dump.h"

namespace xlalite::replay {

// The dump's inputs, as its function's guards see them. Throws Unsupported for a list.
std::vector<ir::Argument> arguments_of(const report::ClusterDump& dump);

// The dump, with the interpreter's results and variables.
report::ClusterDump interpreted(report::ClusterDump dump, bool is_for_gpu);

// The dump, with the results and the written variables of a run, in the CPU's memory.
report::ClusterDump with_outcome(report::ClusterDump dump, std::span<const runtime::Value> results,
                                 const std::deque<runtime::Variable>& variables);

// Writes the bytes of each input, result and variable to a file such as `result.0.f32.16x768`.
void save_tensors(const report::ClusterDump& dump, const std::string& folder);

// Empty if there is none, by the tolerances of xlalite.verify.
std::string first_difference(const report::ClusterDump& dump, std::span<const runtime::Value> results,
                             const std::deque<runtime::Variable>& variables);

}  // namespace xlalite::replay
