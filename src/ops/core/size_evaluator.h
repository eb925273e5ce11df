// Small tensors as size expressions, so that they need no kernel and are no compile-time constants.
#pragma once

#include <array>

#include "ops/core/assumptions.h"

namespace xlalite::ops {

class SizeEvaluator {
 public:
  // How far an evaluation may go where size expressions end. Beyond that it throws Unsupported.
  enum class Reach : uint8_t {
    kProven,   // It guesses nothing, and reads no input.
    kGuarded,  // It asks the example about the sizes on which the program specializes.
    kPinned,   // It asks about all sizes, and takes the example's values where it must.
    kSet,      // As kGuarded, and a kernel computes each other integer for a symbol that the program sets.
  };
  // Makes such a symbol for an integer, whose usual value is the second argument.
  using SizeReader = std::function<ir::Index(const ir::Expr&, int64_t)>;

  // Without a reader, as on a GPU, each reach but the first is kPinned.
  SizeEvaluator(Assumptions& assumptions, SizeReader reader) : assumptions_(assumptions), reader_(std::move(reader)) {}

  // The elements of an integer tensor, in row-major order.
  ir::Indices integers(const ir::Tensor& tensor, Reach reach = Reach::kSet);
  // The last of them, in a vector that is not known to be empty. It is -1 if there is none.
  ir::Index last_integer(const ir::Tensor& vector);
  // The example's elements, of any type, which the program then needs.
  Literal pinned(const ir::Tensor& tensor);
  bool follows_from_sizes(const ir::Tensor& tensor);

  // `tensor` as a constant or as sizes, if it is small and follows from those with no guess; else `tensor` itself.
  ir::Tensor settled(const ir::Tensor& tensor);
  // Keeps what is known of the elements of a small integer tensor, as it is stored in a variable.
  void note_stored(const ir::Tensor& variable, const ir::Tensor& value);

 private:
  class Folder;

  Assumptions& assumptions_;
  SizeReader reader_;
  HashMap<bool> reads_inputs_;
  // What was evaluated with each reach, by expression, so that a chain of sizes is walked once. Nothing stands for a
  // failure.
  std::array<HashMap<std::optional<ir::Index>>, 4> known_;
};

}  // namespace xlalite::ops
