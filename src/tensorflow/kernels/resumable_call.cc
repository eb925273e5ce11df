#include "tensorflow/kernels/resumable_call.h"

#include <thread>

#include "tensorflow/kernels/private_variable.h"
#include "tensorflow/kernels/values.h"

namespace xlalite::plugin {
namespace {

// Of a variable in copy-on-read mode, which must be copied before other threads may write to it.
constexpr size_t kMostIsolatedBytes = 16 << 20;

}  // namespace

using runtime::Value;

bool ResumableCall::has_waiters() const {
  return Arguments::has_waiters() || std::ranges::any_of(real_locks_, &VariableLock::has_waiters);
}

// The real variables stay locked, so no thread finds one before the writes that the abandoned code had made. A small
// one that is only read is copied instead, and its writers need not wait.
void ResumableCall::isolate(std::deque<runtime::Variable>& variables) {
  if (!stand_ins_.empty()) return;
  write_back(variables);
  std::map<tf::Var*, tf::Tensor> handle_by_variable;
  std::vector<StandIn> stand_ins;
  for (int input = 0; input < std::ssize(handles()); ++input) {
    const Handle& handle = handles()[input];
    if (!handle.variable) continue;
    const auto [entry, is_new] = handle_by_variable.try_emplace(handle.variable.get());
    const bool is_locked = handle.first >= 0;
    const bool is_copied = is_locked && !handle.is_written && tensor_at(input).TotalBytes() <= kMostIsolatedBytes;
    if (is_new)
      entry->second = private_variable(*context_, is_copied ? copy_at(input) : tensor_at(input),
                                       is_locked && handle.variable->copy_on_read_mode);
    if (is_copied)
      std::erase_if(locks(), [&](const VariableLock& lock) { return &lock.variable() == handle.variable.get(); });
    stand_ins.push_back({input, nullptr, entry->second, is_new && handle.is_written});
  }
  stand_ins_ = std::move(stand_ins);
  for (StandIn& stand_in : stand_ins_) {
    auto* own = &variable_of(stand_in.handle);
    stand_in.real = std::exchange(handles()[stand_in.input].variable, tsl::core::GetNewRef(own));
    // With a second reference, each write would copy it.
    if (stand_in.has_the_tensor) *stand_in.real->tensor() = tf::Tensor(own->tensor()->dtype());
  }
  real_locks_ = std::move(locks());
  unlock();
  take_anew(variables);
}

bool ResumableCall::admit_waiters(std::deque<runtime::Variable>& variables) {
  const auto is_too_large = [&](const StandIn& stand_in) {
    return handles()[stand_in.input].variable->copy_on_read_mode &&
           tensor_at(stand_in.input).TotalBytes() > kMostIsolatedBytes;
  };
  if (stand_ins_.empty() || std::ranges::any_of(stand_ins_, is_too_large)) return false;
  write_back(variables);
  for (StandIn& stand_in : stand_ins_) {
    if (!stand_in.has_the_tensor) continue;
    *stand_in.real->tensor() = stand_in.real->copy_on_read_mode ? copy_at(stand_in.input) : tensor_at(stand_in.input);
    stand_in.has_the_tensor = false;
  }
  real_locks_.clear();
  unlock();
  take_anew(variables);
  return true;
}

void ResumableCall::end_isolation() {
  if (stand_ins_.empty()) return;
  unlock();
  for (StandIn& stand_in : stand_ins_) {
    tf::core::RefCountPtr<tf::Var>& variable = handles()[stand_in.input].variable;
    if (stand_in.has_the_tensor) *stand_in.real->tensor() = std::move(*variable->tensor());
    variable = std::move(stand_in.real);
  }
  stand_ins_.clear();
  real_locks_.clear();
}

// The locks are not fair: a thread that waits needs longer to wake up than we need to lock again.
void ResumableCall::let_go(std::deque<runtime::Variable>& variables) {
  constexpr std::chrono::microseconds kTimeToWakeUp(100);
  write_back(variables);
  const bool wakes_a_thread = has_waiters();
  end_isolation();
  unlock();
  if (wakes_a_thread) std::this_thread::sleep_for(kTimeToWakeUp);
}

void ResumableCall::give_turn(std::deque<runtime::Variable>& variables) {
  let_go(variables);
  take_anew(variables);
}

tf::Tensor ResumableCall::operand_of(const Value& value) {
  if (value.variable != nullptr && !stand_ins_.empty())
    return std::ranges::lower_bound(stand_ins_, value.variable->input, {}, &StandIn::input)->handle;
  if (!value.storage || !value.storage->is_constant) return tensor_of(value, /*goes_to_gpu=*/false);
  const auto [entry, is_new] = constants_.try_emplace(value.data);
  if (is_new) entry->second = tensor_of(value, /*goes_to_gpu=*/false);
  return entry->second;
}

bool ResumableCall::run_in_tensorflow(int piece, std::deque<runtime::Variable>& variables, std::span<Value> arguments,
                                      std::span<Value> results) {
  write_back(variables);
  unlock();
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
  const Clock::Time start = record_ == nullptr ? Clock::Time() : Clock::now();
  const bool is_counted = !resources_.host_call_usage.empty();
  const Tally::Time counted_start = Tally::start_if(is_counted);
  const bool unlocks = node.kind == ops::HostKernel::kUnlocked;
  if (unlocks) let_go(variables);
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
  if (is_counted) resources_.host_call_usage[id]->add_since(counted_start);
  if (record_ != nullptr)
    record_->note_host_call(node.path, {node.node->type_string(), node.reason, seconds_since(start)});
  return true;
}

}  // namespace xlalite::plugin
