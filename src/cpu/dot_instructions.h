// The table of instructions that multiply several narrow terms in each lane, and add them to a sum.
#pragma once

#include <span>
#include <string_view>

#include "cpu/target.h"

namespace xlalite::cpu {

struct DotInstruction {
  std::string_view name;
  ir::Elements elements;
  std::string_view feature;  // As LLVM names it.
  int vector_bytes;
  unsigned intrinsic;  // It takes the sums and both operands,
  DType operand;       // whose lanes LLVM gives this type.
  // Its time on Intel's cores, in multiply-adds of floats. On other cores it takes that of one.
  int time_on_intel = 1;
};

std::span<const DotInstruction> dot_instructions();

// Null if the target has none, or if multiply-adds would be as fast.
const DotInstruction* dot_instruction_for(const ir::Elements& elements, const Target& target);

}  // namespace xlalite::cpu
