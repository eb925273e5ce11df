// The ops on lists and optionals. They move references, and copy elements only to stack or to add them.
#pragma once

#include "runtime/value.h"

namespace xlalite::runtime {

struct ListOp {
  struct Result {
    DType type;
    std::optional<Dims> shape;  // With -1 for open sizes.
  };

  DType element_type = DType::kOpaque;
  int64_t expected_items = -1;
  bool may_grow = false;
  std::vector<Result> results = {};
  // May use up the inputs. Throws InvalidInput where TensorFlow might fail, and they are then good for its op.
  void (*run)(const ListOp& op, std::span<Value> inputs, std::span<Value> outputs) = nullptr;
};

// Views of the tensor's rows, and vectors or scalars of sizes.
std::vector<Value> rows_of(const Value& tensor);
Value integers(DType type, Dims dims, const Dims& numbers);
Value element_shape_of(const List& list, DType type);

// Gives the op the function for TensorFlow's op of this name. False if that has more inputs, or other results.
bool choose_function(ListOp& op, std::string_view name, size_t inputs);

}  // namespace xlalite::runtime
