// One loop nest over flat buffers, and the ways to change its loops that keep its values.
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

// The offsets that the folds write to, or those of the other assignments.
ir::Indices targets_of(const FlatNest& nest, bool folded);
std::vector<Assignment> rewritten(std::vector<Assignment> assignments, ir::Rewriter rewrite);
inline const ir::Index& extent_of(const ir::Index& axis) { return axis.as_atom()->extent(); }

void unroll_branching_loops(FlatNest& nest);
void collapse_loops(FlatNest& nest);

// A packed operand keeps its shape, and so may read fields of bytes at a quotient and a remainder of its last axis.
void split_last_loop(FlatNest& nest);

// Several short last axes, as in a transpose of qubits, are unrolled together if each access then covers whole runs of
// memory. Shuffles take those apart.
std::optional<FlatNest> with_short_loops_unrolled(const FlatNest& nest, const ir::Machine& machine);

// A copy that has nothing but short last loops, as any transpose of qubits has, moves one element at a time. The loops
// that walk within a line of its result or of its operand are unrolled, since they would cost more than the moves.
std::optional<FlatNest> with_lines_unrolled(const FlatNest& nest);

// The part of the nest in which axis `place` covers `count` blocks of `jam` iterations from `first` on, with each
// block unrolled. The copies of an assignment stay together, so that their stores can become one.
FlatNest jammed(const FlatNest& nest, int place, const ir::Index& first, const ir::Index& count, int jam);

}  // namespace xlalite::schedule
