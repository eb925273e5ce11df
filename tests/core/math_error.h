// Measures a compiled math function against the C library, in units in the last place.
#pragma once

#include "harness.h"

namespace xlalite::harness {

class MathError {
 public:
  MathError(ir::Op op, DType type, const cpu::Target& target);

  // The nearest number counts as no error.
  // A wrong NaN, infinity or sign of zero counts as an infinite error. A denormal counts as zero.
  void measure(const Literal& inputs);

  double worst() const { return worst_; }
  double worst_input() const { return worst_input_; }

 private:
  ir::Op op_;
  ir::Graph graph_;
  runtime::Executable executable_;
  double worst_ = 0;
  double worst_input_ = 0;
};

}  // namespace xlalite::harness
