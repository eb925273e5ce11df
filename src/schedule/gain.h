// Whether compiling a graph is likely to pay, before any time is spent on it.
#pragma once

#include "ir/machine.h"
#include "ir/tensor.h"

namespace xlalite::schedule {

// The cycles that a call would save over TensorFlow, for a graph as it was lowered. Negative for a loss.
double expected_gain(const ir::Graph& graph, const ir::Costs& costs);

}  // namespace xlalite::schedule
