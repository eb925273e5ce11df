// The passes over whole programs, which move work into and out of loops.
#pragma once

#include <algorithm>

#include "ir/machine.h"
#include "ir/program.h"

namespace xlalite::rewrite {

// Null if the statement does not assign it.
inline ir::Tensor value_of(const ir::Assign& assign, const ir::Tensor& variable) {
  const auto at = std::ranges::find(assign.variables, variable);
  return at == assign.variables.end() ? ir::Tensor() : assign.graph.outputs[at - assign.variables.begin()];
}

inline bool iterates_once_for_each_row(const ir::While& loop, const ir::Tensor& list) {
  return loop.iterations == list.dim(0) || loop.iterations == max(list.dim(0), 0);
}

// Carries a value to the next iteration, if that would compute it again. A leapfrog step is the usual case:
//
//   while { p += f(q); q += p; p += f(q) }   becomes   g = f(q); while { p += g; q += p; g = f(q); p += g }
ir::Program carry_repeated_values(ir::Program program);

// Leaves a list unset before a loop that writes each of its rows and reads none:
//
//   list = zeros[n]; for (i < n) list[i] = f(i)   becomes   for (i < n) list[i] = f(i)
ir::Program skip_overwritten_zeros(ir::Program program);

// Makes one large matrix product of the small ones that the iterations of a loop compute. Where those are counted, a
// product of the next row of a list with a weight moves in front of the loop, and a product that only adds to a total
// moves behind it. Those are the input of a recurrent cell, and the gradient of its weights. Both store a row for each
// iteration, so the program gets a limit on its sizes.
ir::Program batch_iterations(ir::Program program, const ir::Machine& machine);

// Ends the attention of a step of generation at the last key that can count, so that the unused part of a key-value
// cache is never read. That needs bounds on the keys and the values, which the loop keeps (rewrite/magnitudes.h):
//
//   scores = reduce add [j] [d] q * keys            select(live, reduce add only_where(live, q * keys), 0)
//   out    = reduce add [d] [j] weights * values    reduce add only_where(before the last zeros, weights * values)
ir::Program skip_unused_cache(ir::Program program);

// All of the above.
inline ir::Program optimize_loops(ir::Program program, const ir::Machine& machine) {
  return skip_unused_cache(
      batch_iterations(carry_repeated_values(skip_overwritten_zeros(std::move(program))), machine));
}

}  // namespace xlalite::rewrite
