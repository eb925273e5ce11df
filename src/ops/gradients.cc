#include "ops/helpers.h"

namespace xlalite::ops {

std::span<const OpRule> gradient_ops() { return {}; }

}  // namespace xlalite::ops
