#include "cpu/target.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/TargetParser/X86TargetParser.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <ranges>
#include <set>

#include "base/cores.h"
#include "base/error.h"
#include "cpu/dot_instructions.h"

namespace xlalite::cpu {
namespace {

std::string feature_list(const llvm::StringMap<bool>& features) {
  std::set<std::string> sorted;
  for (const auto& feature : features) sorted.insert((feature.second ? "+" : "-") + feature.first().str());
  return join(sorted, ",");
}

// LLVM does not look for Arm's dot-product instructions.
llvm::StringMap<bool> native_features() {
  llvm::StringMap<bool> features = llvm::sys::getHostCPUFeatures();
#ifdef __aarch64__
  features["dotprod"] = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  features["bf16"] = (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0;
#endif
  return features;
}

Target with_dot_elements(Target target) {
  for (const DotInstruction& row : dot_instructions()) {
    if (dot_instruction_for(row.elements, target) != nullptr) target.machine.dot_elements |= bit_of(row.elements);
  }
  return target;
}

// `level` with the instructions that `cpu` would use.
Target with_dot_instructions_of(const Target& cpu, Target level) {
  for (const DotInstruction& row : dot_instructions()) {
    if (dot_instruction_for(row.elements, cpu) == &row) level = with_feature(std::move(level), row.feature);
  }
  return level;
}

Target make_target(std::string triple, std::string cpu, std::string features) {
  Target target{std::move(triple), std::move(cpu), std::move(features), {}};
  ir::Machine& machine = target.machine;
  const bool avx512 = target.has("avx512vl") && target.has("avx512bw") && target.has("avx512dq");
  machine.vector_bytes = target.has("avx2") ? 32 : 16;
  if (avx512) machine.vector_bytes = 64;
  target.is_intel_server = avx512 && !target.cpu.starts_with("znver");
  machine.vector_registers = avx512 || !target.is_x86() ? 32 : 16;
  // Some systems do not tell their cache sizes.
  if (const int64_t bytes = sysconf(_SC_LEVEL1_DCACHE_SIZE); bytes > 0) machine.l1_bytes = bytes;
  if (const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) machine.l2_bytes = bytes;
  machine.cores = usable_cores();
  return with_dot_elements(std::move(target));
}

}  // namespace

bool Target::has(std::string_view feature) const {
  return (features + ",").find(text("+{},", feature)) != std::string::npos;
}

const Target& native_target() {
  static const Target* const native = new Target(
      make_target(llvm::sys::getProcessTriple(), llvm::sys::getHostCPUName().str(), feature_list(native_features())));
  return *native;
}

Target with_cores(Target target, int cores) {
  target.machine.cores = cores;
  return target;
}

Target with_feature(Target target, std::string_view feature) {
  target.features += text(",+{}", feature);
  return with_dot_elements(std::move(target));
}

Target target_named(std::string_view name) {
  const std::string x86 = "x86_64-unknown-linux-gnu";
  const std::string avx2 = "+sse4.2,+avx2,+fma,+f16c";
  if (name == "sse4") return make_target(x86, "x86-64-v2", "+sse4.2");
  if (name == "avx2") return make_target(x86, "x86-64-v3", avx2);
  if (name == "avx512") return make_target(x86, "x86-64-v4", avx2 + ",+avx512f,+avx512vl,+avx512bw,+avx512dq");
  if (name == "neon") return make_target("aarch64-unknown-linux-gnu", "generic", "+neon");
  throw InvalidInput("'{}' is no target; there are sse4, avx2, avx512 and neon", name);
}

Target portable_target(std::string_view name) {
  const std::string cpu = lower_case(trimmed(name));
  if (!native_target().is_x86()) {
    if (cpu == "native") return with_dot_instructions_of(native_target(), target_named("neon"));
    if (cpu == "neon") return target_named("neon");
    throw InvalidInput("'{}' is no target for an export on AArch64; there are native and neon", name);
  }
  if (cpu == "neon") throw InvalidInput("only a machine with AArch64 can export for neon");
  if (cpu == "sse4" || cpu == "avx2" || cpu == "avx512") return target_named(cpu);
  Target named = native_target();
  if (cpu != "native") {
    llvm::SmallVector<llvm::StringRef> names;
    llvm::X86::fillValidCPUArchList(names, /*Only64Bit=*/true);
    std::vector<std::string_view> known = {"native", "sse4", "avx2", "avx512"};
    known.insert(known.end(), names.begin(), names.end());
    if (std::ranges::count(known, cpu) == 0)
      throw InvalidInput("'{}' is no x86-64 CPU; did you mean '{}'?", name, nearest_spelling(name, known));
    llvm::SmallVector<llvm::StringRef> features;
    llvm::X86::getFeaturesForCPU(cpu, features);
    // The list leaves out what its entries imply.
    llvm::StringMap<bool> implied;
    for (const llvm::StringRef feature : features) {
      implied[feature] = true;
      llvm::X86::updateImpliedFeatures(feature, /*Enabled=*/true, implied);
    }
    named = make_target(named.triple, cpu, feature_list(implied));
  }
  if (!named.has("sse4.2")) throw InvalidInput("the CPU '{}' lacks SSE4.2, which is the least that we need", named.cpu);
  const bool has_avx2 = named.has("avx2") && named.has("fma") && named.has("bmi2");
  Target target = target_named(named.machine.vector_bytes == 64 ? "avx512" : (has_avx2 ? "avx2" : "sse4"));
  target.tuned_for = named.cpu;
  target.is_intel_server = named.is_intel_server;
  return with_dot_instructions_of(named, std::move(target));
}

bool runs_here(const Target& target) {
  const auto is_here = [](const auto& feature) {
    return feature.front() == '-' || native_target().has(std::string_view(feature.begin() + 1, feature.end()));
  };
  if (!target.is_x86() || !native_target().is_x86()) return target.is_x86() == native_target().is_x86();
  return std::ranges::all_of(std::views::split(target.features, ','), is_here);
}

}  // namespace xlalite::cpu
