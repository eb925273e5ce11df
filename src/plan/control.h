// Plans a program with loops and branches: each of its graphs by itself, and then all as one plan.
#pragma once

#include <map>

#include "ir/program.h"
#include "plan/plan.h"

namespace xlalite::plan {

using GraphPlanner = std::function<ir::Plan(const ir::Graph&, std::span<const ir::Alias> alias_requests)>;

// Work that does not change in a loop comes before the loop. The requests are for the program's last graph.
ir::Plan plan_program(const ir::Program& program, const ir::Machine& machine, std::span<const ir::Alias> alias_requests,
                      const GraphPlanner& plan_graph);

// Makes one buffer of the two ends of a copy, or of an update in place, unless both are needed at one time. So a value
// that a loop carries stays where it is. Each statement must have one launch. Gives the uses for `assign_slots`.
std::multimap<size_t, int> coalesce_buffers(ir::Plan& plan);

}  // namespace xlalite::plan
