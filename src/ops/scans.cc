#include "ops/helpers.h"

namespace xlalite::ops {

std::span<const OpRule> scan_ops() { return {}; }

}  // namespace xlalite::ops
