// Small tensors as size expressions, so that they need no kernel and are no compile-time constants.
#pragma once

#include "ops/core/assumptions.h"

namespace xlalite::ops {

class HostValues {
 public:
  explicit HostValues(Assumptions& assumptions) : assumptions_(assumptions) {}

  // The elements of an integer tensor, in row-major order. All three record guards, and throw Unsupported if the values
  // need more than the example has.
  ir::Indices integers(const ir::Tensor& tensor);
  // The last of them, in a vector of any length but 0.
  ir::Index last_integer(const ir::Tensor& vector);
  // The example's elements, of any type, which the program then needs.
  bool follows_from_sizes(const ir::Tensor& tensor);
  Literal pinned(const ir::Tensor& tensor);

  // `tensor` as a constant or as sizes, if it is small and follows from those with no guess; else `tensor` itself.
  ir::Tensor settled(const ir::Tensor& tensor);

  // With these, sizes may follow from a loop's counters.
  struct Counters {
    struct Element {
      ir::Tensor variable;
      int64_t offset;
    };

    std::map<int, int> inputs;         // For each variable that the loop carries, the input that it starts as.
    std::map<int, ir::Tensor> values;  // Of the variables that its body stores.
    HashMap<Element> elements;         // For each symbol that moves.
  };
  Counters& counters() { return counters_; }

  // What was evaluated, by expression, so that a chain of sizes is walked once. Nothing stands for a failure.
  using Known = HashMap<std::optional<ir::Index>>;

 private:
  Assumptions& assumptions_;
  Counters counters_;
  HashMap<bool> reads_inputs_;
  Known with_guesses_;
  Known without_guesses_;
};

}  // namespace xlalite::ops
