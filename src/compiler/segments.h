// Cuts a function that holds loops, branches or lists into segments, each of which compiles to one program. The
// examples use the notation for graphs of docs/ir.md, with each function shortened to an expression in braces.
#pragma once

#include "graph/graph.h"

namespace xlalite::compiler {

// This attribute of each loop, branch and call of the main graph lists the places of its inputs that are weights.
inline constexpr char kWeightInputs[] = "weight_inputs";

// Marks each node whose data sets a size in the function. It needs the shapes of all nodes to tell.
//
//   n = ArgMax(x, axis);  y = Range(zero, n, one)
// becomes
//   n = ArgMax(x, axis) {is_data = true};  y = Range(zero, n, one)
void mark_sizes_from_data(graph::Graph& function);

// Tells whether the runtime must do some of the function's ops, or cut it at such a mark.
bool has_control_flow(const graph::Graph& function);

// Moves the compiled ops into segments. The main graph keeps the arguments, the results, constants and the ops that the
// runtime does, and gets a call of each segment. Each op goes as late as it can, unless it leads to an effect that the
// failure of an earlier step would stop, or must not wait for a loop (bridge/loops_last.h).
//
//   a = Tanh(x);  b = Exp(x);  w = While(a);  y = AddV2(w, b)
// becomes
//   @cluster_7f { Tanh(x) }
//   @cluster_c2 { AddV2(w, Exp(x)) }
//   a = cluster_7f(x);  w = While(a);  y = cluster_c2(x, w)
graph::Module segments_of(const graph::Graph& function);

// Prepares the function for ops::lower, if that is to compile its loops and branches too. At every depth, this drops
// identities and unused nodes, puts loops last, and adds the attributes of ops/control/lower.h and repeated_keys.h.
//
//   a = Identity(x);  unused = Exp(x);  y = While(a, w) { Less(a, w) } { Mul(a, w), w }
// becomes
//   y = While(x, w) {changed_inputs = [0], sparse_inputs = []} { Less(a, w) } { Mul(a, w), w }
graph::Graph for_one_program(const graph::Graph& function);

// Returns the body of a loop, with the condition for the next iteration as one more result.
//
//   While(x) { Less(x, 100) } { Mul(x, 2) }
// becomes
//   next = Mul(x, 2);  goes_on = Less(Identity(next), 100);  _Retval(next);  _Retval(goes_on)
graph::Graph body_then_condition(const graph::Node& loop);

}  // namespace xlalite::compiler
