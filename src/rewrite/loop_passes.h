// The passes over whole programs, which move work into and out of loops. Their examples are pseudocode.
#pragma once

#include <algorithm>

#include "ir/machine.h"
#include "ir/program.h"

namespace xlalite::rewrite {

// The value that the statement gives to the variable, or null if it gives it none.
inline ir::Tensor value_of(const ir::Assign& assign, const ir::Tensor& variable) {
  const auto at = std::ranges::find(assign.variables, variable);
  return at == assign.variables.end() ? ir::Tensor() : assign.graph.outputs[at - assign.variables.begin()];
}

inline bool iterates_once_for_each_row(const ir::While& loop, const ir::Tensor& list) {
  return loop.iterations == list.dim(0) || loop.iterations == max(list.dim(0), 0);
}

// Carries a value over to the next iteration, if that would compute it again. Leapfrog integration is the usual case.
//
//   while { p += f(q); q += p; p += f(q) }
// becomes
//   g = f(q); while { p += g; q += p; g = f(q); p += g }
ir::Program carry_repeated_values(ir::Program program);

// Leaves out the zeros of a list, if the loop after them writes each of its rows and reads none.
//
//   list = zeros[n]; for (i < n) list[i] = f(i)
// becomes
//   for (i < n) list[i] = f(i)
ir::Program skip_overwritten_zeros(ir::Program program);

// Replaces the small matrix products of a loop's iterations by one large product, if counters tell how often the loop
// runs. A product of a list's next row with a weight moves in front of the loop, as for the input of a recurrent cell.
// A product that only adds to a total moves after the loop, as for the gradient of that cell's weights, if it has few
// terms. Both store a row for each iteration, so the program gets a limit on its sizes.
//
//   for (i < n) { h = f(h, xs[i] @ w); total += a @ b }
// becomes
//   ys = xs @ w; for (i < n) { h = f(h, ys[i]); as[i] = a; bs[i] = b }; total += sum over i of as[i] @ bs[i]
ir::Program batch_iterations(ir::Program program, const ir::Machine& machine);

// In a loop that generates text, ends attention at the last key that can affect the result, so that the unused part of
// a key-value cache is never read. That needs bounds on the keys and the values, which the loop keeps up to date
// (rewrite/magnitudes.h). The tensors on the left become those on the right:
//
//   scores = reduce add [j] [d] q * keys            select(live, reduce add only_where(live, q * keys), 0)
//   out    = reduce add [d] [j] weights * values    reduce add only_where(before the last zeros, weights * values)
ir::Program skip_unused_cache(ir::Program program);

// Runs all of these passes.
inline ir::Program optimize_loops(ir::Program program, const ir::Machine& machine) {
  return skip_unused_cache(
      batch_iterations(carry_repeated_values(skip_overwritten_zeros(std::move(program))), machine));
}

}  // namespace xlalite::rewrite
