// What activation functions share with their gradients.
#pragma once

namespace xlalite::ops {

inline constexpr double kSeluScale = 1.0507009873554805;
inline constexpr double kSeluScaledAlpha = 1.7580993408473768;

}  // namespace xlalite::ops
