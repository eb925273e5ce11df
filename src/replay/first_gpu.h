// The machine's first GPU, for a process that has it to itself. Only one thread may use it.
#pragma once

#include "runtime/value.h"

namespace xlalite::replay {

// Throws Unsupported if there is none.
const runtime::Gpu& first_gpu();

// Copies of tensors. One that is there already is not copied.
runtime::Value uploaded(const runtime::Value& value);
runtime::Value downloaded(const runtime::Value& value);

}  // namespace xlalite::replay
