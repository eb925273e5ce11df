// Attributes by which the plug-in tells a lowering how the running TensorFlow's kernel behaves.
#pragma once

#include <string_view>

namespace xlalite::ops {

// Of a Cast from floats to integers of 8 or 16 bits: how many elements at a time the kernel saturates, or 0 if it
// always wraps. Absent if it does neither.
inline constexpr char kSaturatingLanes[] = "_saturating_lanes";

// Of the ops below: the kernel is built for Arm, where casts saturate, a maximum passes NaN on, and the C++ compiler
// fuses multiply-adds.
inline constexpr char kIsForArm[] = "_is_for_arm";
inline constexpr std::string_view kOpsThatDifferOnArm[] = {"AdjustHue", "AdjustSaturation", "Cast",
                                                           "MaxPool",   "MaxPoolV2",        "Range"};

// Of FusedBatchNorm: outside training, the kernel writes nothing to its reserve spaces. It is so without oneDNN.
inline constexpr char kLeavesReserveUnset[] = "_leaves_reserve_unset";

// Of windows, Softmax and Dequantize: oneDNN's kernel may run it, which has answers of its own in some odd cases.
inline constexpr char kRunsInOneDnn[] = "_runs_in_onednn";

// Of a stateless random op that stands for a seeded one with state: its numbers must be TensorFlow's to the last bit.
inline constexpr char kNeedsExactBits[] = "_needs_exact_bits";

}  // namespace xlalite::ops
