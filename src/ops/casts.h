// What the plug-in tells the lowering of Cast about the TensorFlow that it runs in.
#pragma once

namespace xlalite::ops {

// An attribute of a Cast from floats to integers of 8 or 16 bits: how many elements at a time TensorFlow's kernel
// saturates, or 0 if it always wraps. Absent if it does neither.
inline constexpr char kSaturatingLanes[] = "_saturating_lanes";

}  // namespace xlalite::ops
