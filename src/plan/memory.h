// Decides which launches run at the same time, and then which temporaries share memory.
#pragma once

#include <map>

#include "ir/plan.h"

namespace xlalite::plan {

inline bool leaves_cores_idle(double cycles, const ir::Machine& machine) {
  return cycles < machine.cores * machine.costs.thread;
}

// Joins neighbouring launches into a batch that threads share, if each alone leaves cores idle and none touches what
// another writes. For three small kernels,
//
//   a = f(x); b = g(x); c = h(a, b)
// becomes
//   {a = f(x), b = g(x)} side by side; c = h(a, b)
void form_batches(ir::Plan& plan, const ir::Machine& machine);

// Gives each temporary the free slot of the arena that is closest to it in size, or a new slot. A slot is free after
// the batch that last uses it, so the batches must be formed first.
//
//   a = f(x); b = g(a); c = h(b); out = k(c)
// becomes
//   slot0 = f(x); slot1 = g(slot0); slot0 = h(slot1); out = k(slot0)
//
// Each of `more_uses` is a time and a buffer that needs its slot then. A time is the place of a launch, or the number
// of launches for the end.
void assign_slots(ir::Plan& plan, const std::multimap<size_t, int>& more_uses = {});

}  // namespace xlalite::plan
