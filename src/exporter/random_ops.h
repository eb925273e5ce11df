// Makes each random op with state a stateless one, whose key and counter come from a variable.
//
//   y = RandomUniform(shape)     state = ReadVariableOp(stream)
//                                AssignVariableOp(stream, state + [256 * elements of shape, carry, 0])
//                                y = StatelessRandomUniformV2(shape, state[2:], state[:2])
#pragma once

#include "exporter/node_editor.h"

namespace xlalite::exporter {

// The variable of one op. It has three int64, as that of a tf.random.Generator does: Philox's counter, and its key.
struct RandomStream {
  std::string name;
  Literal start;
  bool has_seeds;
};

// The function gets one more argument for each stream. This also rewrites the ops of a tf.random.Generator, and the
// stateless ops that have no lowering.
std::vector<RandomStream> give_random_ops_variables(graph::Graph& function, ServedOps& served);

}  // namespace xlalite::exporter
