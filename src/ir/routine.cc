#include "ir/routine.h"

#include <algorithm>

#include "ir/routines/rows.h"

namespace xlalite::ir {
namespace {

// In the order of the enumeration.
constexpr const RoutineRow* kRoutines[] = {&kTopKRow, &kBoxMullerRow, &kTridiagonalRow, &kCholeskyRow, &kSubstituteRow};

}  // namespace

const RoutineRow& row_of(Routine routine) { return *kRoutines[static_cast<int>(routine)]; }

std::optional<Routine> routine_named(std::string_view name) {
  const auto* row = std::ranges::find(kRoutines, name, &RoutineRow::name);
  return row == std::end(kRoutines) ? std::nullopt : std::optional(static_cast<Routine>(row - std::begin(kRoutines)));
}

Literal in_double_precision(const RoutineRow& row, std::span<const Literal> operands, Literal result) {
  const auto cast_into = [](Literal& to, const Literal& from) {
    for (int64_t at = 0; at < from.size(); ++at) to.set(at, from.at(at).cast(to.type()));
  };
  std::vector<Literal> wide;
  for (const Literal& operand : operands.first(row.tensors))
    cast_into(wide.emplace_back(DType::kF64, operand.dims()), operand);
  Indices sizes;
  for (int64_t at = 0; at < operands.back().size(); ++at) sizes.emplace_back(operands.back().at(at).as_int());
  wide.push_back(operands.back());
  wide.emplace_back(DType::kF64, result.dims());
  wide.emplace_back(DType::kU8, Dims{row.scratch_bytes(sizes).constant_term()});
  std::vector<void*> buffers;
  for (Literal& buffer : wide) buffers.push_back(buffer.data());
  row.function(DType::kF64)(buffers.data(), nullptr, 0, result.dims()[0]);
  cast_into(result, wide.end()[-2]);
  return result;
}

}  // namespace xlalite::ir
