#include "cpu/dot_instructions.h"

#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>

namespace xlalite::cpu {
namespace {

// Pairs of bytes need no row: every target multiplies those (Instructions::multiply_pairs). The time of vdpbf16ps is
// that of Sapphire Rapids, whose peak with it is half of that with multiply-adds.
constexpr DotInstruction kDotInstructions[] = {
    {"vpdpbusd", ir::kMixedBytes, "avx512vnni", 64, llvm::Intrinsic::x86_avx512_vpdpbusd_512, DType::kI32},
    {"vpdpbusd", ir::kMixedBytes, "avxvnni", 32, llvm::Intrinsic::x86_avx512_vpdpbusd_256, DType::kI32},
    {"vdpbf16ps", ir::kBFloat16Pairs, "avx512bf16", 64, llvm::Intrinsic::x86_avx512bf16_dpbf16ps_512, DType::kBF16, 4},
    {"sdot", ir::kSignedBytes, "dotprod", 16, llvm::Intrinsic::aarch64_neon_sdot, DType::kI8},
    {"bfdot", ir::kBFloat16Pairs, "bf16", 16, llvm::Intrinsic::aarch64_neon_bfdot, DType::kBF16},
};

}  // namespace

std::span<const DotInstruction> dot_instructions() { return kDotInstructions; }

const DotInstruction* dot_instruction_for(const ir::Elements& elements, const Target& target) {
  const auto* found = std::ranges::find_if(kDotInstructions, [&](const DotInstruction& row) {
    return row.elements == elements && row.vector_bytes == target.machine.vector_bytes && target.has(row.feature) &&
           (!target.is_intel_server || row.time_on_intel < elements.terms);
  });
  return found == std::end(kDotInstructions) ? nullptr : found;
}

}  // namespace xlalite::cpu
