// What a dumped call should give, and how another outcome differs from that.
#pragma once

#include "ops/core/lower.h"
#include "report/cluster_dump.h"

namespace xlalite::replay {

// The dump's function in the IR, for its inputs, and the values of its symbols.
std::pair<ops::Lowered, Dims> lowered(const runtime::ClusterDump& dump, ops::Generality generality, bool is_for_gpu);

// The dump, with the interpreter's results and variables.
runtime::ClusterDump interpreted(runtime::ClusterDump dump, bool is_for_gpu);

// Empty if there is none, by the tolerances of xlalite.verify.
std::string first_difference(const runtime::ClusterDump& dump, std::span<const runtime::Value> results,
                             const std::deque<runtime::Variable>& variables);

}  // namespace xlalite::replay
