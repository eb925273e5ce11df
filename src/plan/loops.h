// Plans all iterations of a loop with a small body as one native function.
#pragma once

#include <optional>

#include "plan/plan.h"

namespace xlalite::plan {

// How the outputs of a loop's body lead to its next iteration.
struct Carry {
  std::vector<ir::Alias> feeds;  // Each output takes the place of an input, of the same type and shape.
  int condition = 0;             // An output.
};

struct LoopPlan {
  ir::LoopLayout layout;
  ir::Repetition repetition;
};

// Nothing if the body is too large, or calls a routine.
std::optional<LoopPlan> plan_loop(const ir::Plan& body, const Carry& carry, const ir::Machine& machine);

}  // namespace xlalite::plan
