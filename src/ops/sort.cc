#include "ops/helpers.h"

namespace xlalite::ops {

std::span<const OpRule> sort_ops() { return {}; }

}  // namespace xlalite::ops
