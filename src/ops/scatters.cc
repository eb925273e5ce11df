#include "ops/helpers.h"

namespace xlalite::ops {

std::span<const OpRule> scatter_ops() { return {}; }

}  // namespace xlalite::ops
