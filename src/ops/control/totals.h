// Finds the totals in which a loop may update a few rows, and leave the other rows alone.
//
//   total = While(zeros, ...) { total + gradient_of_row }
//
// TensorFlow adds 0 to the other rows, which turns -0 into 0. So they may be skipped only if the total holds no -0. One
// that starts as zeros never does, since a sum is -0 only if all its terms are. Any other total is checked in front of
// its loop. If it holds a -0, steps run the first iteration, which clears it.
#pragma once

#include "graph/graph.h"

namespace xlalite::ops {

// On a sum in a loop: the place of an input that cannot hold -0.
inline constexpr char kTotalInput[] = "_total_input";

// On a loop: the places of the values that are checked for -0 in front of it.
inline constexpr char kCheckedTotals[] = "_checked_totals";

// Adds those attributes, at any depth. `may_check` is false for an export, which has no steps to fall back to.
void mark_totals(graph::Graph& function, bool may_check);

}  // namespace xlalite::ops
