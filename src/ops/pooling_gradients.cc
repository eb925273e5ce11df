#include "ops/helpers.h"

namespace xlalite::ops {

std::span<const OpRule> pooling_gradient_ops() { return {}; }

}  // namespace xlalite::ops
