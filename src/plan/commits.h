// Keeps a program with statements from copying the memory that its caller holds, which is a variable or the state of a
// loop that is resumed.
#pragma once

#include "base/error.h"
#include "ir/plan.h"
#include "ir/program.h"

namespace xlalite::plan {

class CopiesToWrite : public Unsupported {
  using Unsupported::Unsupported;
};

// Lets a loop that commits work directly in the inputs that its values start as, if that is requested.
//
//   copy input to x; commit while { x = f(x) }; output x
// becomes, if the caller lets the input be overwritten,
//   commit while { input = f(input) }; output input
void carry_in_the_inputs(ir::Plan& plan, std::span<const ir::Alias> alias_requests);

// Throws CopiesToWrite if the plan copies a large tensor of the caller's to write a small part of it. That happens when
// a check may still fail after the write. The cluster then runs faster as steps, since each step commits.
//
//   while { table[i] = row; check f(table) }      would copy `table` in each iteration
void require_small_writes_in_place(const ir::Plan& plan, const ir::Program& program,
                                   std::span<const ir::Alias> alias_requests);

}  // namespace xlalite::plan
