#include "ops/helpers.h"

namespace xlalite::ops {

std::span<const OpRule> grappler_ops() { return {}; }

}  // namespace xlalite::ops
