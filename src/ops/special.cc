#include "ops/helpers.h"

namespace xlalite::ops {

std::span<const OpRule> special_ops() { return {}; }

}  // namespace xlalite::ops
