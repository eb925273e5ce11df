#include "ir/routine.h"

#include <algorithm>

#include "ir/routines/rows.h"

namespace xlalite::ir {
namespace {

// In the order of the enumeration.
constexpr const RoutineRow* kRoutines[] = {&kTopKRow,     &kBoxMullerRow,   &kTruePlacesRow, &kDistinctKeysRow,
                                           &kSuppressRow, &kTridiagonalRow, &kCholeskyRow,   &kSubstituteRow};

}  // namespace

const RoutineRow& row_of(Routine routine) { return *kRoutines[static_cast<int>(routine)]; }

std::optional<Routine> routine_named(std::string_view name) {
  const auto* row = std::ranges::find(kRoutines, name, &RoutineRow::name);
  return row == std::end(kRoutines) ? std::nullopt : std::optional(static_cast<Routine>(row - std::begin(kRoutines)));
}

Literal result_of(const RoutineRow& row, std::vector<Literal> operands, Literal result) {
  Indices sizes;
  for (size_t at = 0; at < row.sizes; ++at) sizes.emplace_back(operands.back().at(static_cast<int64_t>(at)).as_int());
  Literal scratch(DType::kU8, {row.scratch_bytes(sizes).constant_term()});
  std::vector<void*> buffers;
  for (Literal& operand : operands) buffers.push_back(operand.data());
  buffers.insert(buffers.end(), {result.data(), scratch.data()});
  row.function(operands[0].type())(buffers.data(), nullptr, 0, result.dims()[0]);
  return result;
}

Literal in_double_precision(const RoutineRow& row, std::span<const Literal> operands, Literal result) {
  const auto cast_into = [](Literal& to, const Literal& from) {
    for (int64_t at = 0; at < from.size(); ++at) to.set(at, from.at(at).cast(to.type()));
  };
  std::vector<Literal> wide;
  for (const Literal& operand : operands.first(row.tensors))
    cast_into(wide.emplace_back(DType::kF64, operand.dims()), operand);
  wide.push_back(operands.back());
  cast_into(result, result_of(row, std::move(wide), Literal(DType::kF64, result.dims())));
  return result;
}

}  // namespace xlalite::ir
