// A rare sum takes the place of the few elements of a tensor that are NaN:
//   out = reduce add [i < n, j < m] [k < d]
//         select(and(has_nan[i], is_nan(usual[i, j])), term(a[i, k], b[j, k]), select(holds(-k), usual[i, j], 0))
// Its loops copy `usual`, pass over each row that has no NaN, and add up terms only for the elements that need it.
// Estimates count the copy alone.
#pragma once

#include <optional>

#include "schedule/flat_nest.h"

namespace xlalite::schedule {

struct RareSum {
  ir::Expr body(const ir::Indices& reduced) const;

  ir::Expr in_row;  // Whether any element along the last axis needs its sum.
  ir::Expr term;
  ir::Expr usual;  // A load.
};

// Returns the parts of a rare sum, or nothing for any other tensor.
std::optional<RareSum> rare_sum_of(const ir::Tensor& tensor);

// Turns a rare sum into loops. `nest` has its one assignment, and `grid` has the loops around it. The sum at the top of
// this file becomes the loops below, where one_if(c) is 1 if c holds, and otherwise 0.
//
//   for i < n, j < m:  out[m * i + j] = usual[m * i + j]
//   for i < n, j < m * one_if(has_nan[i]), once < one_if(is_nan(usual[m * i + j]))
//     reduce add into out[m * i + j]
//       for k < d:  update 0 with term(a[d * i + k], b[d * j + k])
//
// The first line is left out if the sum overwrites its usual values.
ir::Block schedule_rare_sum(FlatNest nest, const ir::Indices& grid, const ir::Machine& machine);

}  // namespace xlalite::schedule
