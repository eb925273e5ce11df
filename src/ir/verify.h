// Checks what the builders cannot see. A broken rule throws InternalError.
#pragma once

#include "ir/loop.h"
#include "ir/program.h"

namespace xlalite::ir {

// Shapes hold only sizes; bodies use only their own axes; no unguarded load is certain to be out of range; inputs with
// one id agree; checks are bool scalars.
void verify(const Graph& graph);

// Each graph is valid; a variable has one type and one rank, and no statement assigns it twice; conditions and choices
// are scalars that a statement assigns; a loop that commits keeps its rules.
void verify(const Program& program);

// Statements use only the axes of the loops around them and the kernel's buffers, with the right types; vector loops
// and reductions do not nest in their own kind.
void verify(const Kernel& kernel);

}  // namespace xlalite::ir
