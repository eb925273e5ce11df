#include "ops/helpers.h"

namespace xlalite::ops {

std::span<const OpRule> random_ops() { return {}; }

}  // namespace xlalite::ops
