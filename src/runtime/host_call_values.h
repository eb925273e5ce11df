// Takes values from a program's buffers to TensorFlow's kernels, and back.
#pragma once

#include <map>

#include "ir/host_call.h"
#include "runtime/value.h"

namespace xlalite::runtime {

class HostCallValues {
 public:
  // They are good until the next call. Those in buffers have no storage.
  std::span<Value> operands_of(const ir::HostCall& call, std::span<void* const> buffers, const Dims& symbols,
                               std::span<const Value> inputs);
  std::span<Value> results() { return results_; }
  // False if a result has another type or shape than the program expects.
  bool store_results(const ir::HostCall& call, std::span<void* const> buffers, const Dims& symbols);

 private:
  std::vector<Dims> dims_;
  std::vector<Value> operands_;
  std::vector<Value> results_;
  size_t first_result_ = 0;  // Among the buffers.
  std::map<int, Value> slots_;
};

}  // namespace xlalite::runtime
