#include "ops/helpers.h"

namespace xlalite::ops {

std::span<const OpRule> image_ops() { return {}; }

}  // namespace xlalite::ops
