// From kernels of the loop IR to CUDA C++. It holds numbers and names of our own, and nothing of the user's text.
#pragma once

#include <span>
#include <string>

#include "ir/plan.h"

namespace xlalite::gpu {

// `names` has the content of each launch's kernel. Equal ones are written once.
std::string emit(const ir::Plan& plan, std::span<const Hash> names);

}  // namespace xlalite::gpu
