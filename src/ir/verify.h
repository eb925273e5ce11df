// Checks what the builders cannot see. A broken rule throws InternalError.
#pragma once

#include "ir/loop.h"
#include "ir/tensor.h"

namespace xlalite::ir {

// Shapes hold only sizes; bodies use only their own axes; no unguarded load is certain to be out of range; inputs with
// one id agree; checks are bool scalars.
void verify(const Graph& graph);

// Statements use only the axes of the loops around them and the kernel's buffers, with the right types; vector loops
// and reductions do not nest in their own kind.
void verify(const Kernel& kernel);

}  // namespace xlalite::ir
