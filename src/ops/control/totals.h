// Finds the totals to which a loop may add a few rows, and leave the other rows alone.
//
//   total = While(zeros, ...) { total + gradient_of_row }
//
// TensorFlow adds 0 to the other rows, which turns -0 into 0. That changes nothing in a total that starts as zeros,
// since a sum is -0 only if all its terms are. Any other total is checked for -0 in front of its loop. If it has one,
// steps run the first iteration, which clears it.
#pragma once

#include "graph/graph.h"

namespace xlalite::ops {

// Of a sum in a loop: the place of an input that cannot hold -0.
inline constexpr char kTotalInput[] = "_total_input";

// Of a loop: the places of the values whose start must hold no -0.
inline constexpr char kCheckedTotals[] = "_checked_totals";

// Gives those attributes, at any depth. An export has no steps, and so `may_check` nothing.
void mark_totals(graph::Graph& function, bool may_check);

}  // namespace xlalite::ops
