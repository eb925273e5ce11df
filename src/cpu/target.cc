#include "cpu/target.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/TargetParser/Host.h>
#include <unistd.h>

#include <ranges>
#include <set>
#include <thread>

#include "base/error.h"

namespace xlalite::cpu {
namespace {

Target make_target(std::string triple, std::string cpu, std::string features) {
  Target target{std::move(triple), std::move(cpu), std::move(features), {}};
  ir::Machine& machine = target.machine;
  const bool avx512 = target.has("avx512vl") && target.has("avx512bw") && target.has("avx512dq");
  machine.vector_bytes = target.has("avx2") ? 32 : 16;
  if (avx512) machine.vector_bytes = 64;
  target.slows_for_widest_vectors = avx512 && !target.cpu.starts_with("znver");
  machine.vector_registers = avx512 || !target.is_x86() ? 32 : 16;
  // Some systems do not tell their cache sizes.
  if (const int64_t bytes = sysconf(_SC_LEVEL1_DCACHE_SIZE); bytes > 0) machine.l1_bytes = bytes;
  if (const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) machine.l2_bytes = bytes;
  machine.cores = static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
  return target;
}

}  // namespace

bool Target::has(std::string_view feature) const {
  return (features + ",").find(text("+{},", feature)) != std::string::npos;
}

const Target& host_target() {
  static const Target* const host = [] {
    std::set<std::string> features;
    for (const auto& feature : llvm::sys::getHostCPUFeatures()) {
      features.insert((feature.second ? "+" : "-") + feature.first().str());
    }
    return new Target(
        make_target(llvm::sys::getProcessTriple(), llvm::sys::getHostCPUName().str(), join(features, ",")));
  }();
  return *host;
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

bool runs_on_host(const Target& target) {
  const auto host_has = [](const auto& feature) {
    return feature.front() == '-' || host_target().has(std::string_view(feature.begin() + 1, feature.end()));
  };
  return target.is_x86() == host_target().is_x86() &&
         std::ranges::all_of(std::views::split(target.features, ','), host_has);
}

}  // namespace xlalite::cpu
