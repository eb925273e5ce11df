// A packed copy doubles the memory of a weight. A loop that streams a large model needs none, and beside that loop, the
// products that read the prompt take little time. So those pack in each call, and keep nothing.
#pragma once

#include "ir/machine.h"
#include "ir/program.h"

namespace xlalite::rewrite {

ir::Program spare_copies(ir::Program program, const ir::Machine& machine);

}  // namespace xlalite::rewrite
