#include "runtime/routines.h"

#include <algorithm>

namespace xlalite::runtime {
namespace {

void normal_numbers(void* const* buffers, const int64_t* /*symbols*/, int64_t begin, int64_t end) {
  constexpr int64_t kRow = 4;
  const auto* uniforms = static_cast<const float*>(buffers[0]);
  auto* normals = static_cast<float*>(buffers[1]);
  std::copy(uniforms + begin * kRow, uniforms + end * kRow, normals + begin * kRow);
  for (int64_t at = begin * kRow; at < end * kRow; at += 2) ir::box_muller(normals[at], normals[at + 1]);
}

}  // namespace

KernelFunction* routine_for(ir::Routine routine, DType type) {
  return routine == ir::Routine::kTopK ? top_k_for(type) : normal_numbers;
}

std::shared_ptr<const Code> code_without_object(const ir::Launch& launch) {
  if (!launch.kernel.routine) return std::make_shared<const Code>();
  const auto [routine, type] = launch.kernel.routine.value();
  return std::make_shared<const Code>(routine_for(routine, type));
}

}  // namespace xlalite::runtime
