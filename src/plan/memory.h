// What may run at the same time, and so what may share memory.
#pragma once

#include <map>

#include "ir/plan.h"

namespace xlalite::plan {

inline bool leaves_cores_idle(double cycles, const ir::Machine& machine) {
  return cycles < machine.cores * machine.costs.thread;
}

// Lets threads share neighbouring launches that each leave cores idle, if none touches what another writes.
void form_batches(ir::Plan& plan, const ir::Machine& machine);

// Gives each temporary the free slot that is closest to it in size, or a new one. Batches must be formed.
// Each of `more_uses` is the place of a launch, or their number, and a buffer that must have its slot at that time.
void assign_slots(ir::Plan& plan, const std::multimap<size_t, int>& more_uses = {});

}  // namespace xlalite::plan
