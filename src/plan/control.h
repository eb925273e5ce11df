// Plans a program with loops and branches. Each of its graphs is planned by itself, and the plans are then joined.
#pragma once

#include <map>

#include "ir/program.h"
#include "plan/plan.h"

namespace xlalite::plan {

using GraphPlanner = std::function<ir::Plan(const ir::Graph&, std::span<const ir::Alias> alias_requests)>;

// Plans the program, and moves the work that does not change in a loop in front of that loop. The requests are for the
// program's last graph.
//
//   while { t = g(w); x = f(x, t) }
// becomes, if the loop does not assign w,
//   t = g(w); while { x = f(x, t) }
ir::Plan plan_program(const ir::Program& program, const ir::Machine& machine, std::span<const ir::Alias> alias_requests,
                      const GraphPlanner& plan_graph);

// Merges the two buffers of a copy, or of an update in place, unless both are needed at the same time. Every assignment
// starts as a copy, so this is what keeps a loop's value where it is.
//
//   while { t = map [i] x[i] * 2; copy t to x }
// becomes
//   while { x = map [i] x[i] * 2 }
//
// Each statement must have one launch. Returns the `more_uses` for `assign_slots`.
std::multimap<size_t, int> coalesce_buffers(ir::Plan& plan);

}  // namespace xlalite::plan
