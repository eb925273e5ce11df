#include <algorithm>
#include <cmath>
#include <numbers>

#include "ir/routines/rows.h"

namespace xlalite::ir {
namespace {

void normal_numbers(void* const* buffers, const int64_t* /*symbols*/, int64_t begin, int64_t end) {
  constexpr int64_t kRow = 4;
  const auto* uniforms = static_cast<const float*>(buffers[0]);
  auto* normals = static_cast<float*>(buffers[1]);
  for (int64_t at = begin * kRow; at < end * kRow; at += 2) {
    const float radius = std::sqrt(-2 * std::log(std::max(uniforms[at], 1e-7F)));
    sincosf(static_cast<float>(2 * std::numbers::pi * uniforms[at + 1]), &normals[at], &normals[at + 1]);
    normals[at] *= radius;
    normals[at + 1] *= radius;
  }
}

}  // namespace

constinit const RoutineRow kBoxMullerRow = {.name = "box_muller",
                                            .types = {DType::kF32},
                                            .tensors = 1,
                                            .sizes = 0,
                                            .result_type = DType::kF32,
                                            .cycles = 25,
                                            .scratch_bytes = no_scratch,
                                            .function = [](DType) { return normal_numbers; },
                                            .reference = own_reference<kBoxMullerRow>};

}  // namespace xlalite::ir
