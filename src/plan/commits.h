// Keeps a program with statements from copying what its caller holds: a variable, or the state of a loop that is
// resumed.
#pragma once

#include "base/error.h"
#include "ir/plan.h"
#include "ir/program.h"

namespace xlalite::plan {

class CopiesToWrite : public Unsupported {
  using Unsupported::Unsupported;
};

// Lets each output of a loop that commits take the place of the input that it starts as, if that is requested.
void carry_in_the_inputs(ir::Plan& plan, std::span<const ir::Alias> alias_requests);

// Throws Unsupported if a large tensor of the caller's is copied for a small write, because a check may still fail
// after it. The cluster then runs better as steps, since each of those commits.
void require_small_writes_in_place(const ir::Plan& plan, const ir::Program& program,
                                   std::span<const ir::Alias> alias_requests);

}  // namespace xlalite::plan
