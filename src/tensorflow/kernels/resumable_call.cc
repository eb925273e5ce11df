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
  Inputs inputs;
  for (const tf::Tensor& operand : operands) inputs.push_back(&operand);
  const absl::Status status = resources_.pieces.at(piece).run(context_, inputs, tensors, nanoseconds);
  nanoseconds_in_tensorflow_ += nanoseconds;
  if (!status.ok()) {
    context_->SetStatus(status);
    return false;
  }
  for (size_t place = 0; const tf::Tensor& tensor : tensors) {
    const auto is_this_handle = [&](const tf::Tensor& operand) { return operand.data() == tensor.data(); };
    const auto handle =
        tensor.dtype() == tf::DT_RESOURCE ? std::ranges::find_if(operands, is_this_handle) : operands.end();
    const bool is_variable = handle != operands.end() && arguments[handle - operands.begin()].variable != nullptr;
    results[place++] = is_variable ? arguments[handle - operands.begin()] : value_of(tensor);
  }
  operands.clear();
  take_anew(variables);
  return true;
}

// A kernel with effects may keep its operand, and so gets a copy. That serves again if the kernel has let it go.
tf::Tensor ResumableCall::operand_in_buffer(int id, size_t place, const Value& value) {
  constexpr size_t kMostCopiedBytes = 1024;
  if (value.bytes() > kMostCopiedBytes && resources_.kernels.node(id).kind == ops::HostKernel::kPure) {
    if (std::optional<tf::Tensor> view = view_of(value)) return *std::move(view);
  }
  host_operands_.resize(resources_.kernels.size());
  Tensors& copies = host_operands_[id];
  copies.resize(std::max(copies.size(), place + 1));
  tf::Tensor& copy = copies[place];
  if (!copy.RefCountIsOne() || !std::ranges::equal(copy.shape().dim_sizes(), value.dims))
    return copy = operand_of(value);
  std::copy_n(value.data, value.bytes(), static_cast<char*>(copy.data()));
  return copy;
}

Value ResumableCall::result_for_buffer(size_t place) {
  const tf::Tensor& tensor = host_results_[place];
  const DType type = dtype_of(tensor.dtype());
  if (type == DType::kOpaque) return value_of(tensor);
  Dims& dims = host_result_dims_[place];
  dims.clear();
  for (int axis = 0; axis < tensor.dims(); ++axis) dims.push_back(tensor.dim_size(axis));
  return {.type = type, .dims = dims, .data = static_cast<char*>(tensor.data())};
}

bool ResumableCall::call_host(int id, bool is_for_program, std::deque<runtime::Variable>& variables,
                              std::span<Value> operands, std::span<Value> results) {
  const Origins::HostNode& node = resources_.kernels.node(id);
  const runtime::Clock::time_point start = record_ == nullptr ? runtime::Clock::time_point() : runtime::Clock::now();
  const bool unlocks = node.kind == ops::HostKernel::kUnlocked;
  if (unlocks) {
    write_back(variables);
    unlock([] {});
  }
  host_results_.clear();
  Tensors tensors;
  for (Value& operand : operands) {
    tensors.push_back(is_for_program && operand.is_tensor() ? operand_in_buffer(id, tensors.size(), operand)
                                                            : operand_of(operand));
    operand = {};
  }
  host_status_ = host_calls().run(id, tensors, host_results_);
  if (!host_status_.ok()) return false;
  tensors.clear();
  host_result_dims_.resize(std::max(host_result_dims_.size(), results.size()));
  for (size_t place = 0; place < results.size(); ++place)
    results[place] = is_for_program ? result_for_buffer(place) : value_of(host_results_[place]);
  if (!is_for_program) host_results_.clear();
  if (unlocks) take_anew(variables);
  if (record_ != nullptr) {
    const std::chrono::duration<double> time = runtime::Clock::now() - start;
    record_->note_host_call(node.path, {node.node->type_string(), node.reason, time.count()});
  }
  return true;
}

}  // namespace xlalite::plugin
