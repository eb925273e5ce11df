// One loop nest over flat buffers, and the ways to change its loops that keep its values. The examples use the loop IR
// of docs/ir.md, with names for the buffers.
#pragma once

#include <optional>
#include <vector>

#include "ir/loop.h"
#include "ir/machine.h"
#include "ir/rewrite.h"

namespace xlalite::schedule {

// Stores `value` in each iteration, or with `fold`, its fold over the reduced loops.
struct Assignment {
  ir::Place target;
  ir::Expr value;
  std::optional<ir::Op> fold;
};

struct FlatNest {
  ir::Indices axes;
  int spatial = 0;  // The axes after these are reduced.
  std::vector<Assignment> assignments;
  std::vector<ir::Prefetch> prefetches = {};  // Those that the vector loop walks along are kept.
};

std::vector<ir::Expr> values_of(const FlatNest& nest);

// Lists the offsets that the folds write to if `folded` is true, and otherwise those of the other assignments.
ir::Indices targets_of(const FlatNest& nest, bool folded);
std::vector<Assignment> rewritten(std::vector<Assignment> assignments, ir::Rewriter rewrite);
inline const ir::Index& extent_of(const ir::Index& axis) { return axis.as_atom()->extent(); }

// Unrolls each short outer loop by which a value chooses between pieces, as a concatenation does. The choices then
// vanish, and the pieces share their loads.
//
//   for i < 2, j < 64:  y[64 * i + j] = select(holds(-i), a[j], b[j])
// becomes
//   for j < 64:  y[j] = a[j];  y[j + 64] = b[j]
void unroll_branching_loops(FlatNest& nest);

// Merges neighbouring loops that every access walks through as one, so that vectors can run across the ends of rows.
//
//   for i < 8, j < 5:  y[5 * i + j] = exp(x[5 * i + j])
// becomes
//   for i < 40:  y[i] = exp(x[i])
void collapse_loops(FlatNest& nest);

// Splits the last loop in two if it is read as a quotient or a remainder of a small constant. That happens with fields
// of bytes, since a packed operand keeps its shape.
//
//   for i < 128:  y[i] = x[i / 2] * scale[i % 2]
// becomes
//   for i < 64, j < 2:  y[2 * i + j] = x[i] * scale[j]
void split_last_loop(FlatNest& nest);

// Unrolls several short last loops together, as in a transpose of qubits, if each access then covers whole runs of
// memory. Shuffles take those runs apart. Returns nothing for any other nest.
//
//   for i < 64, a < 2, b < 2:  y[4 * i + 2 * a + b] = x[4 * i + a + 2 * b]
// becomes
//   for i < 64
//     y[4 * i]     = x[4 * i];      y[4 * i + 1] = x[4 * i + 2]
//     y[4 * i + 2] = x[4 * i + 1];  y[4 * i + 3] = x[4 * i + 3]
std::optional<FlatNest> with_short_loops_unrolled(const FlatNest& nest, const ir::Machine& machine);

// Unrolls the short loops of a copy that walk within a cache line of its result or of its operand. A copy whose last
// loops are all short, as in any transpose of qubits, moves one element at a time, and those loops would cost more than
// the moves. Returns nothing for any other nest.
//
//   for i < 5, a < 2, b < 2, c < 2:  y[8 * i + 4 * a + 2 * b + c] = x[8 * i + a + 2 * b + 4 * c]
// becomes
//   for i < 5:  y[8 * i] = x[8 * i];  y[8 * i + 1] = x[8 * i + 4];  ...;  y[8 * i + 7] = x[8 * i + 7]
std::optional<FlatNest> with_lines_unrolled(const FlatNest& nest);

// Returns the part of the nest in which axis `place` covers `count` blocks of `jam` iterations from `first` on, with
// each block unrolled. The copies of an assignment stay together, so that their stores can become one.
//
//   for i < 9, j < 64:  y[64 * i + j] = s[i] * x[j]
// becomes, for 4 blocks of 2 iterations of i from 0 on,
//   for i < 4, j < 64:  y[128 * i + j] = s[2 * i] * x[j];  y[128 * i + j + 64] = s[2 * i + 1] * x[j]
FlatNest jammed(const FlatNest& nest, int place, const ir::Index& first, const ir::Index& count, int jam);

}  // namespace xlalite::schedule
