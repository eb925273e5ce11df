// Routines: the few kernels that are written in C++, since their loops depend on data or must run in order. Each has
// a file in ir/routines, which ends with its row.
#pragma once

#include <span>
#include <string_view>

#include "base/literal.h"
#include "ir/index.h"

namespace xlalite::ir {

enum class Routine : uint8_t {
  // The places of the k largest in each row, the first of equals first. It takes the rows, the maxima of their blocks
  // of kTopKBlock, and the sizes {length of a row, k}. On a CPU, NaN has the place that it has in TensorFlow.
  kTopK,
  // Four normal floats from each row of four uniform ones, by the C library's functions, which TensorFlow calls too.
  kBoxMuller,
  // It takes one row of booleans, and the size {length}. It gives the number of true ones, and then their places.
  kTruePlaces,
  // It takes one row of keys, and the size {length}. It gives the number of distinct keys, and then four parts of that
  // length. For each key: its number in the order of first appearance, and how many equal ones come before it. For
  // each of those numbers: its first place, and its count.
  kDistinctKeys,
  // Non-maximum suppression. It takes rows of scores, their boxes [4 each], the floats {most overlap, least score,
  // sigma}, and the sizes {boxes, most results, rows that share their boxes}. For each row it gives the number of
  // results, and then two parts of the most results: their places, and the bits of their scores. The rest is 0.
  kSuppress,

  // In the rest, a number has one part or two, which lie together.

  // Solves a tridiagonal system for each row. It takes the rows, the diagonals [systems, 3, order], and the sizes
  // {parts, order, rows for each system, whether it pivots, all rows}. A pivot of 0 makes a real row NaN, and a complex
  // one 0.
  kTridiagonal,
  // Factors each matrix as L * adjoint(L). It takes the matrices, and the sizes {parts, order}. Where a matrix is not
  // positive definite, its diagonal gets a 0.
  kCholesky,
  // Solves a * x = b. It takes each b [order, columns], each triangular a, and the sizes {parts, order, columns,
  // whether the triangle is the lower one}. Its result has `order` rows for each system.
  kSubstitute,
};
inline constexpr int64_t kTopKBlock = 256;

// Runs the rows [begin, end) of the result. The buffers are the operands, the result and scratch space. Like a
// kernel, it allocates nothing.
using RoutineFunction = void(void* const* buffers, const int64_t* symbols, int64_t begin, int64_t end);

struct RoutineRow {
  static constexpr DType kSame = DType::kOpaque;  // As the first operand's type.

  DType type_of_result(DType first) const { return result_type == kSame ? first : result_type; }

  std::string_view name;
  TypeSet types;   // Of the first operand. All others have its type, except for sizes.
  size_t tensors;  // The operands before the sizes.
  size_t sizes;
  DType result_type;
  double cycles;  // For each element of the first operand.
  Index (*scratch_bytes)(const Indices& sizes);
  RoutineFunction* (*function)(DType first);
  // For the interpreter. It gets a result of the right shape to fill.
  Literal (*reference)(std::span<const Literal> operands, Literal result);
};

const RoutineRow& row_of(Routine routine);
std::optional<Routine> routine_named(std::string_view name);

}  // namespace xlalite::ir
