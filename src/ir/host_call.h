// A run of one of TensorFlow's own kernels within a program.
#pragma once

#include "base/dtype.h"
#include "ir/index.h"

namespace xlalite::ir {

struct HostCall {
  static constexpr int kInBuffer = -1;
  static constexpr int kDropped = 1 << 30;  // The slot of a result that nothing reads. It may have any shape.

  // An operand or a result, as the kernel sees it.
  struct Value {
    // Of its buffer, whose elements are of the type of the parts.
    Shape stored_shape() const { return is_complex(type) ? joined({shape, {2}}) : shape; }

    DType type = DType::kOpaque;
    Shape shape = {};
    // An opaque value stays with the runtime. Its slot is the id of an input, or one that no variable has.
    int slot = kInBuffer;
  };

  int id = 0;  // Within the cluster.
  std::vector<Value> operands = {};
  std::vector<Value> results = {};  // If the kernel fails or gives other shapes, that counts as a failed check.
};

}  // namespace xlalite::ir
