// Sizes that a loop sets in each iteration.
#pragma once

#include "ir/plan.h"

namespace xlalite::plan {

// Marks the launches whose work follows from the symbols.
void mark_resized(ir::Launch& launch, const ir::Indices& symbols);

// Gives headroom to all memory whose size follows from them, and lists what each set must test.
void reserve_headroom(ir::Plan& plan, const ir::Indices& symbols);

}  // namespace xlalite::plan
