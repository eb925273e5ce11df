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
  // May move from the inputs. Throws InvalidInput where TensorFlow might fail.
  void (*run)(const ListOp& op, std::span<Value> inputs, std::span<Value> outputs) = nullptr;
};

// Gives the op the function for TensorFlow's op of this name. False if that has more inputs, or other results.
bool choose_function(ListOp& op, std::string_view name, size_t inputs);

}  // namespace xlalite::runtime
