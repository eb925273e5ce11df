// Prints the worst error of math functions over all 2^32 float32 inputs. Each takes a few minutes.
//   sweep_math [--target=sse4|avx2|avx512] [function ...]
#include <cstdio>
#include <numeric>

#include "base/error.h"
#include "math_error.h"

namespace xlalite {
namespace {

constexpr double kMostUnitsOff = 4;

bool sweep(const std::string& name, const cpu::Target& target) {
  const std::optional<ir::Op> op = ir::op_named(name);
  if (!op || *op < ir::Op::kRsqrt || info(*op).arity != 1)
    throw InvalidInput("'{}' is no math function of one argument", name);
  harness::MathError error(*op, DType::kF32, target);
  constexpr int64_t kChunk = 1 << 20;
  Literal inputs(DType::kF32, {kChunk});
  auto* bits = reinterpret_cast<uint32_t*>(inputs.data());
  for (int64_t first = 0; first <= UINT32_MAX; first += kChunk) {
    std::iota(bits, bits + kChunk, static_cast<uint32_t>(first));
    error.measure(inputs);
  }
  std::puts(text("{:8} {:.2f} ULP at {}", name, error.worst(), static_cast<float>(error.worst_input())).c_str());
  std::fflush(stdout);
  return error.worst() <= kMostUnitsOff;
}

int sweep_all(std::vector<std::string> names) {
  constexpr std::string_view kTargetFlag = "--target=";
  cpu::Target target = cpu::native_target();
  if (!names.empty() && names[0].starts_with(kTargetFlag)) {
    target = cpu::target_named(names[0].substr(kTargetFlag.size()));
    names.erase(names.begin());
  }
  if (!runs_here(target)) throw InvalidInput("this processor cannot run that target");
  if (names.empty()) names = {"exp", "log", "tanh", "erf", "sigmoid"};
  int failures = 0;
  for (const std::string& name : names) failures += sweep(name, target) ? 0 : 1;
  return failures;
}

}  // namespace
}  // namespace xlalite

int main(int count, char** arguments) {
  try {
    return xlalite::sweep_all({arguments + 1, arguments + count});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "sweep_math: %s\n", error.what());
    return 1;
  }
}
