// The plain meaning of the tensor IR, one element at a time: the reference for every pass, and never the fast path.
#pragma once

#include <span>
#include <vector>

#include "ir/tensor.h"

namespace xlalite::ir {

struct Results {
  std::vector<Literal> outputs;
  bool checks_hold = true;
};

// Float sums and products are folded in f64. A load out of range throws InternalError.
Results interpret(const Graph& graph, std::span<const int64_t> symbols, std::span<const Literal> inputs);

Dims evaluate(const Shape& shape, std::span<const int64_t> symbols);

}  // namespace xlalite::ir
