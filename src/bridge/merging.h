// Joins candidates along edges for as long as that is safe.
#pragma once

#include <string_view>
#include <vector>

#include "bridge/size_flow.h"
#include "flags/flags.h"

namespace xlalite::bridge {

// An edge between two candidates, and why it was not joined.
struct Edge {
  int from;
  int to;
  std::string_view reason;
};

struct Merged {
  std::vector<std::vector<int>> groups;  // Their members, ascending.
  std::vector<Edge> unjoined;
};

Merged merge(const graph::Graph& graph, const std::vector<bool>& is_candidate, const flags::Flags& flags, int level,
             const SizeFlow& sizes);

}  // namespace xlalite::bridge
