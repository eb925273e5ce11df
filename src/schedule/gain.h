// Whether compiling a graph is likely to pay, before any time is spent on it.
#pragma once

#include "ir/tensor.h"

namespace xlalite::passes {

// The cycles that a call would save over TensorFlow, for a graph as it was lowered. Negative for a loss.
double expected_gain(const ir::Graph& graph);

}  // namespace xlalite::passes
