// Makes each loop wait for the ops that TensorFlow would run beside it, if their failure or their effect must not wait
// for the loop's end.
//
//   ok = Assert(dt > 0);  t = While(t, dt)
// becomes
//   ok = Assert(dt > 0);  t = While(t, dt, ^ok)
//
// In TensorFlow the failed assertion cancels the loop. A cluster runs one op after another, and the loop may never end.
#pragma once

#include "graph/graph.h"

namespace xlalite::bridge {

enum class Runs : uint8_t {
  // Its executor may have one thread, and start a loop's cluster first. The ops that may fail by a value go first,
  // unless they may have to wait for longer than the loop, or may not run when it does.
  kInTensorFlow,
  // Its shapes are tested before it starts, and it shows no write before it ends. So only the ops that may fail by a
  // value go first, and the host calls with effects.
  kAsOneProgram,
  kAsSteps,  // Each op goes first that may fail or has an effect.
};

// Whether the node is such a loop, or has one inside.
bool may_never_end(const graph::Graph& graph, const graph::Node& node);

graph::Graph with_loops_last(graph::Graph graph, Runs runs);

}  // namespace xlalite::bridge
