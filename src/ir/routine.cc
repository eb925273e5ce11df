#include "ir/routine.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace xlalite::ir {

void box_muller(float& first, float& second) {
  const float radius = std::sqrt(-2 * std::log(std::max(first, 1e-7F)));
  sincosf(static_cast<float>(2 * std::numbers::pi * second), &first, &second);
  first *= radius;
  second *= radius;
}

}  // namespace xlalite::ir
