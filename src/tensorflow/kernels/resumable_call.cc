#include "tensorflow/kernels/resumable_call.h"

#include <thread>

#include "tensorflow/kernels/values.h"

namespace xlalite::plugin {

using runtime::Value;

// The locks are not fair: a thread that waits needs longer to wake up than we need to lock again. An unlock that wakes
// one makes a system call, so its time tells whether to stand back.
void ResumableCall::give_turn(std::deque<runtime::Variable>& variables) {
  constexpr std::chrono::nanoseconds kLongestPlainUnlock(600);
  constexpr std::chrono::microseconds kTimeToWakeUp(100);
  write_back(variables);
  bool has_woken = false;
  unlock([&, before = runtime::Clock::now()]() mutable {
    const runtime::Clock::time_point now = runtime::Clock::now();
    has_woken |= now - std::exchange(before, now) > kLongestPlainUnlock;
  });
  if (has_woken) std::this_thread::sleep_for(kTimeToWakeUp);
  take_anew(variables);
}

tf::Tensor ResumableCall::operand_of(const Value& value) {
  if (!value.storage || !value.storage->is_constant) return tensor_of(value, false);
  const auto [entry, is_new] = constants_.try_emplace(value.data);
  if (is_new) entry->second = tensor_of(value, false);
  return entry->second;
}

bool ResumableCall::run_in_tensorflow(int piece, std::deque<runtime::Variable>& variables, std::span<Value> arguments,
                                      std::span<Value> results) {
  write_back(variables);
  unlock([] {});
  std::vector<tf::Tensor> operands;
  for (Value& argument : arguments) {
    operands.push_back(operand_of(argument));
    argument = {.variable = argument.variable};
  }
  std::vector<tf::Tensor> tensors(results.size());
  int64_t nanoseconds = 0;
  const absl::Status status = pieces_.at(piece).run(context_, operands, tensors, nanoseconds);
  nanoseconds_in_tensorflow_ += nanoseconds;
  if (!status.ok()) {
    context_->SetStatus(status);
    return false;
  }
  for (size_t place = 0; const tf::Tensor& tensor : tensors) {
    const auto is_this_handle = [&](const tf::Tensor& operand) { return operand.data() == tensor.data(); };
    results[place++] = tensor.dtype() != tf::DT_RESOURCE
                           ? value_of(tensor)
                           : arguments[std::ranges::find_if(operands, is_this_handle) - operands.begin()];
  }
  operands.clear();
  take_anew(variables);
  return true;
}

}  // namespace xlalite::plugin
