#include "runtime/host_call_values.h"

#include <algorithm>
#include <utility>

namespace xlalite::runtime {

std::span<Value> HostCallValues::operands_of(const ir::HostCall& call, std::span<void* const> buffers,
                                             const Dims& symbols, std::span<const Value> inputs) {
  dims_.resize(std::max(dims_.size(), call.operands.size()));
  operands_.clear();
  results_.resize(call.results.size());
  first_result_ = 0;
  for (const auto& [type, shape, slot] : call.operands) {
    if (slot >= 0) {
      operands_.push_back(slot < std::ssize(inputs) ? inputs[slot] : slots_.at(slot));
      continue;
    }
    Dims& dims = dims_[operands_.size()];
    dims.clear();
    for (const ir::Index& size : shape) dims.push_back(evaluate(size, symbols));
    operands_.push_back({.type = type, .dims = dims, .data = static_cast<char*>(buffers[first_result_++])});
  }
  return operands_;
}

bool HostCallValues::store_results(const ir::HostCall& call, std::span<void* const> buffers, const Dims& symbols) {
  const auto size_of_axis = [&](const ir::Index& size) { return evaluate(size, symbols); };
  for (size_t place = 0, buffer = first_result_; const auto& [type, shape, slot] : call.results) {
    Value result = std::exchange(results_[place++], {});
    if (slot == ir::HostCall::kDropped) continue;
    if (result.type != type || !std::ranges::equal(result.dims, shape, {}, {}, size_of_axis)) return false;
    if (slot >= 0) {
      slots_[slot] = std::move(result);
    } else {
      std::copy_n(result.data, result.bytes(), static_cast<char*>(buffers[buffer++]));
    }
  }
  return true;
}

}  // namespace xlalite::runtime
