// A processor to generate code for. One emitter serves all of them.
#pragma once

#include <string>
#include <string_view>

#include "ir/machine.h"

namespace xlalite::cpu {

struct Target {
  bool has(std::string_view feature) const;
  bool is_x86() const { return triple.starts_with("x86_64"); }
  bool has_avx512() const { return machine.vector_bytes == 64 && has("avx512f"); }
  bool has_fma() const { return !is_x86() || has("fma"); }
  // NEON's multiply-add can take one lane of a register as a factor.
  bool multiplies_by_lane() const { return !is_x86() && machine.vector_bytes == 16; }

  std::string triple;
  std::string cpu;
  std::string features;  // LLVM's list, as in "+avx2,+fma".
  ir::Machine machine;
  bool is_intel_server = false;  // Its cores have AVX-512, and lower their clock for it.
  std::string tuned_for = {};    // Another CPU, whose timings choose among the instructions of `cpu`.
};

const Target& native_target();
Target with_cores(Target target, int cores);
Target with_feature(Target target, std::string_view feature);

// One of "sse4", "avx2", "avx512" and "neon", with this machine's caches and cores.
Target target_named(std::string_view name);

// For code that runs elsewhere: NEON, or one of x86-64's levels, with the dot-product instructions of that CPU. `name`
// is "native", a name for `target_named`, or one of LLVM's.
Target portable_target(std::string_view name);

bool runs_here(const Target& target);

}  // namespace xlalite::cpu
