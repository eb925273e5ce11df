#include "ops/helpers.h"

namespace xlalite::ops {

std::span<const OpRule> gather_ops() { return {}; }

}  // namespace xlalite::ops
