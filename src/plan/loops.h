// Plans all iterations of a loop with a small body as one native function.
#pragma once

#include <optional>

#include "plan/plan.h"

namespace xlalite::passes {

// How the outputs of a loop's body lead to its next iteration.
struct Carry {
  std::vector<Overwrite> feeds;  // Each output takes the place of an input, of the same type and shape.
  int condition = 0;             // An output.
};

// Around a larger body, the runtime's part of an iteration is below a tenth, and threads begin to pay.
inline constexpr double kMostRepeatedCycles = 16000;
// Each iteration copies its outputs to its inputs.
inline constexpr double kCyclesPerCopiedByte = 0.03;

// The function's buffers are those of the plan, and then more of its own. No two share memory.
struct LoopLayout {
  ir::Indices bytes;         // For each buffer; 0 if the function only reads it where it is.
  std::vector<int> outputs;  // The buffers that hold the values after an iteration.
  int condition = 0;         // A buffer.
};

struct LoopPlan {
  LoopLayout layout;
  ir::Repetition repetition;
};

// Nothing if the body is too large, or calls a routine.
std::optional<LoopPlan> plan_loop(const Plan& body, const Carry& carry, const Machine& machine);

}  // namespace xlalite::passes
