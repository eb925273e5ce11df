#include "tensorflow/kernels/arguments.h"

#include <algorithm>

#include "tensorflow/core/framework/function.h"
#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/kernels/ownership.h"
#include "tensorflow/kernels/values.h"
#include "tsl/profiler/lib/traceme.h"

namespace xlalite::plugin {
namespace {

using runtime::Value;

bool holds_numbers(tf::Var& variable) {
  return variable.is_initialized && dtype_of(variable.tensor()->dtype()) != DType::kOpaque;
}

}  // namespace

Inputs inputs_of(tf::OpKernelContext* context, std::span<const int64_t> frame_places) {
  Inputs inputs(frame_places.size());
  for (int at = 0, next = 0; const int64_t place : frame_places) {
    if (place < 0) {
      inputs[at++] = &context->input(next++);
    } else {
      ensure(context->call_frame() != nullptr, "the call has no frame");
      throw_if_failed(context->call_frame()->GetArg(static_cast<int>(place), &inputs[at++]));
    }
  }
  return inputs;
}

Arguments::Arguments(tf::OpKernelContext* context, Inputs inputs, const InputUses& uses)
    : context_(context), gpu_(gpu_of(context)), uses_(uses), inputs_(std::move(inputs)), tensors_(inputs_) {
  if (!inputs_.empty() && inputs_.back()->dtype() == tf::DT_RESOURCE) {
    look_up_variables();
    copy_arrays_before_waiting();
    for (const int input : uses_.sparsely_used) turn_to_copy_on_read(input);
    take_variables();
  }
  // A busy server's calls overlap. So each looks at once, while it may still be the only one.
  for (const int64_t input : uses_.weights) uses_.cleared->is_clear(input, *tensors_[input]);
  view();
}

Arguments::Arguments(const std::vector<tf::Tensor>& tensors) {
  for (const tf::Tensor& tensor : tensors) tensors_.push_back(&tensor);
  view();
}

void Arguments::look_up_variables() {
  handles_.resize(inputs_.size());
  snapshots_.reserve(inputs_.size());
  for (int input = 0; input < std::ssize(inputs_); ++input) {
    const tf::Tensor& handle = *inputs_[input];
    if (handle.dtype() != tf::DT_RESOURCE) continue;
    tf::core::RefCountPtr<tf::Var>& variable = handles_[input].variable;
    const auto* resource = handle.NumElements() == 1 ? static_cast<const tf::ResourceHandle*>(handle.data()) : nullptr;
    const bool is_variable = resource != nullptr &&
                             resource->hash_code() == tf::TypeIndex::Make<tf::Var>().hash_code() &&
                             tf::LookupResource(context_, *resource, &variable).ok();
    if (!is_variable && !uses_.may_be_opaque) throw Unsupported("a variable does not exist");
    const auto is_readable = [&] {
      if (variable->copy_on_read_mode) return holds_numbers(*variable);  // Other calls may have it locked for long.
      const tf::tf_shared_lock lock(*variable->mu());
      return holds_numbers(*variable);
    };
    if (is_variable && uses_.may_be_opaque && !is_readable()) variable.reset();
  }
  for (const int input : uses_.written) handles_.at(input).is_written = handles_[input].variable != nullptr;
}

// The owner of a borrowed array may refill it while the call waits for a lock.
void Arguments::copy_arrays_before_waiting() {
  const auto is_array = [](const tf::Tensor* tensor) { return is_borrowed(*tensor); };
  const auto would_wait = [](const Handle& handle) {
    if (!handle.variable) return false;
    tf::mutex& mutex = *handle.variable->mu();
    const bool is_exclusive = handle.is_written || handle.variable->copy_on_read_mode;
    if (!(is_exclusive ? mutex.try_lock() : mutex.try_lock_shared())) return true;
    is_exclusive ? mutex.unlock() : mutex.unlock_shared();
    return false;
  };
  if (std::ranges::none_of(inputs_, is_array) || std::ranges::none_of(handles_, would_wait)) return;
  for (size_t input = 0; input < inputs_.size(); ++input) {
    if (is_array(inputs_[input]))
      tensors_[input] = inputs_[input] = &array_copies_.emplace_front(pooled_copy_of(*inputs_[input]));
  }
}

// The variable then has memory of its own, and no longer follows an array that it was assigned.
void Arguments::turn_to_copy_on_read(int input) {
  tf::Var* variable = handles_.at(input).variable.get();
  if (variable == nullptr || variable->copy_on_read_mode) return;
  const tf::mutex_lock lock(*variable->mu());
  if (variable->copy_on_read_mode || !holds_numbers(*variable)) return;
  tensors_[input] = variable->tensor();
  if (!variable->tensor()->RefCountIsOne()) *variable->tensor() = copy_at(input);
  variable->copy_on_read_mode = true;
}

void Arguments::turn_after_sparse_ops(const std::deque<runtime::Variable>& variables) {
  for (const runtime::Variable& variable : variables) {
    if (!variable.has_met_sparse_op || handles_[variable.input].variable->copy_on_read_mode) continue;
    locks_.clear();
    snapshots_.clear();
    turn_to_copy_on_read(variable.input);
  }
}

tf::Tensor Arguments::copy_at(int input) const {
  const tf::Tensor& tensor = *tensors_[input];
  return copy_of(context_, tensor.dtype(), tensor.shape(), static_cast<const char*>(tensor.data()), is_on_gpu(input),
                 is_on_gpu(input));
}

void Arguments::take_variables() {
  std::vector<std::pair<tf::Var*, int>> by_address;
  for (int input = 0; input < std::ssize(handles_); ++input) {
    if (handles_[input].is_written) by_address.emplace_back(handles_[input].variable.get(), input);
  }
  std::ranges::sort(by_address);

  const auto require_numbers = [](tf::Var& variable) {
    if (!holds_numbers(variable)) throw Unsupported("a variable holds no numbers");
  };
  const size_t writers = by_address.size();
  for (int input = 0; input < std::ssize(handles_); ++input) {
    Handle& handle = handles_[input];
    if (!handle.variable || handle.is_written) continue;
    tf::Var* variable = handle.variable.get();
    handle.is_written = std::ranges::binary_search(std::span(by_address).first(writers), variable, {},
                                                   &std::pair<tf::Var*, int>::first);
    handle.first = -1;
    const auto take_snapshot = [&] {
      const tf::tf_shared_lock lock(*variable->mu());
      if (variable->copy_on_read_mode) return false;
      require_numbers(*variable);
      tensors_[input] = &snapshots_.emplace_back(*variable->tensor());
      return true;
    };
    if (handle.is_written || variable->copy_on_read_mode || !take_snapshot()) by_address.emplace_back(variable, input);
  }

  std::ranges::sort(by_address);
  locks_.reserve(by_address.size());
  for (int first = -1; const auto& [variable, input] : by_address) {
    if (first < 0 || handles_[first].variable.get() != variable) {
      first = input;
      locks_.emplace_back(*variable, handles_[input].is_written ? VariableLock::Use::kWrite : VariableLock::Use::kRead);
      require_numbers(*variable);
    }
    handles_[input].first = first;
    tensors_[input] = variable->tensor();
  }
}

// Snapshots go too, or TensorFlow would copy a variable as it turns to sparse updates.
void Arguments::unlock() {
  locks_.clear();
  snapshots_.clear();
  ++releases_;
}

bool Arguments::has_waiters() const { return std::ranges::any_of(locks_, &VariableLock::has_waiters); }

// While the call has a snapshot, TensorFlow writes to a copy. To wait for a lock here would be out of their order.
bool Arguments::has_changes() const {
  for (int input = 0; input < std::ssize(handles_); ++input) {
    tf::Var* variable = handles_[input].variable.get();
    if (variable == nullptr || handles_[input].first >= 0) continue;
    if (!variable->mu()->try_lock_shared()) return true;
    const bool is_same =
        variable->tensor()->data() == tensors_[input]->data() && variable->tensor()->IsSameSize(*tensors_[input]);
    variable->mu()->unlock_shared();
    if (!is_same) return true;
  }
  return false;
}

void Arguments::take_anew(std::deque<runtime::Variable>& variables) {
  take_variables();
  for (runtime::Variable& variable : variables) lend(variable, {});
}

// Its sizes are those of the call's start, unless `dims` is empty.
void Arguments::lend(runtime::Variable& variable, std::span<const int64_t> dims) const {
  const tf::Tensor& tensor = *tensors_[variable.input];
  auto storage = std::make_shared<runtime::Storage>();
  if (dims.empty()) {
    for (int axis = 0; axis < tensor.dims(); ++axis) storage->dims.push_back(tensor.dim_size(axis));
    dims = storage->dims;
  }
  variable.lent = storage;
  variable.value = {dtype_of(tensor.dtype()), variable.input, dims, static_cast<char*>(tensor.data()),
                    std::move(storage)};
  variable.value.is_on_gpu = is_on_gpu(variable.input);
  variable.is_writable = handles_[variable.input].is_written;
  variable.is_copied_on_read = is_copied_on_read(variable.input);
  variable.is_written = false;
}

void Arguments::view() {
  for (const tf::Tensor* tensor : tensors_) {
    for (int axis = 0; axis < tensor->dims(); ++axis) dims_.push_back(tensor->dim_size(axis));
  }
  arguments_.reserve(tensors_.size());
  for (const int64_t* dims = dims_.data(); const tf::Tensor* tensor : tensors_) {
    const void* data = is_on_gpu(static_cast<int>(arguments_.size())) ? nullptr : tensor->data();
    arguments_.push_back({dtype_of(tensor->dtype()), {dims, static_cast<size_t>(tensor->dims())}, data});
    dims += tensor->dims();
  }
}

std::vector<Value> Arguments::arguments(std::deque<runtime::Variable>& variables) const {
  std::vector<Value> values(arguments_.size());
  for (int input = 0; input < std::ssize(values); ++input) {
    const ir::Argument& argument = arguments_[input];
    if (handles_.empty() || !handles_[input].variable) {
      values[input] = {argument.type, input, argument.dims, static_cast<char*>(tensors_[input]->data())};
      values[input].is_on_gpu = is_on_gpu(input);
      if (is_borrowed(*tensors_[input])) values[input].input = -1;  // So TensorFlow gets only copies of it.
      if (!values[input].is_tensor()) values[input] = value_of(*tensors_[input]);
    } else if (const int first = handles_[input].first; first >= 0 && first < input) {
      values[input].variable = values[first].variable;
    } else {
      values[input].variable = &variables.emplace_back(Value(), input);
      lend(variables.back(), argument.dims);
    }
  }
  return values;
}

bool Arguments::is_copied_on_read(int input) const {
  return !handles_.empty() && handles_[input].first >= 0 && handles_[input].variable->copy_on_read_mode;
}

// While a tensor is held, TensorFlow writes to a copy. A reference variable or the owner of a fed array does not, nor
// does a variable in copy-on-read mode, or a library that has the tensor through DLPack.
runtime::Hold Arguments::hold(int input) const {
  const bool is_locked = !handles_.empty() && handles_[input].first >= 0;
  const tf::Tensor& tensor = *tensors_[input];
  if (!std::ranges::binary_search(uses_.weights, input) || is_locked || !owns_memory(tensor) ||
      !uses_.cleared->is_clear(input, tensor))
    return nullptr;
  return lent_memory().hold(tensor);
}

bool Arguments::may_overwrite(int input) const {
  return handles_[input].is_written && tensors_[input]->RefCountIsOne();
}

bool Arguments::is_cancelled() const {
  return context_->cancellation_manager() != nullptr && context_->cancellation_manager()->IsCancelled();
}

bool Arguments::is_traced() const { return tsl::profiler::TraceMe::Active(); }

// A colon would make the profiler take the name for an op's.
void Arguments::trace(const std::string& kernel, const std::function<void()>& launch) const {
  const tsl::profiler::TraceMe event([&] {
    return "xlalite kernel " + std::string(kernel).replace(std::min(kernel.find(':'), kernel.size()), 1, " ");
  });
  launch();
}

tf::Tensor Arguments::tensor_of(const Value& value, bool goes_to_gpu) const {
  if (value.variable != nullptr) return *inputs_[value.variable->input];
  if (value.list) {
    std::vector<tf::Tensor> items;
    for (const Value& item : value.list->items) items.push_back(tensor_of(item, /*goes_to_gpu=*/false));
    return variant_of(*value.list, std::move(items));
  }
  if (value.is_opaque()) return *static_cast<const tf::Tensor*>(value.storage->tensor.get());
  if (!value.is_tensor()) return tf::Tensor(tf::DT_INVALID);

  const tf::DataType type = tensorflow_type(value.type);
  tf::TensorShape shape;
  throw_if_failed(tf::TensorShape::BuildTensorShape(value.dims, &shape));
  const bool stays = value.is_on_gpu == goes_to_gpu;
  if (stays && value.live_input() >= 0 && !is_copied_on_read(value.input)) {
    tf::Tensor tensor;
    ensure(tensor.CopyFrom(*tensors_[value.input], shape), "a result shares a tensor of another size");
    return tensor;
  }
  if (std::optional<tf::Tensor> tensor = stays ? hand_over(value, shape) : std::nullopt) return *std::move(tensor);
  return copy_of(context_, type, shape, value.data, value.is_on_gpu, goes_to_gpu);
}

std::vector<tf::Tensor> Arguments::commit(std::span<Value> results, std::deque<runtime::Variable>& variables,
                                          const std::vector<bool>& are_views) const {
  std::vector<tf::Tensor> tensors;
  tensors.reserve(results.size());
  for (int output = 0; output < std::ssize(results); ++output) {
    Value result = std::move(results[output]);
    // The compiler has found it equal to an array that its owner may refill. TensorFlow would give a copy.
    if (result.live_input() >= 0 && !are_views[output] && !owns_memory(*tensors_[result.input])) result.input = -1;
    tensors.push_back(tensor_of(result, gpu_ && context_->output_memory_type(output) == tf::DEVICE_MEMORY));
  }
  write_back(variables);
  return tensors;
}

void Arguments::write_back(std::deque<runtime::Variable>& variables) const {
  std::vector<std::pair<tf::Var*, tf::Tensor>> changes;
  for (runtime::Variable& variable : variables) {
    const Value value = std::exchange(variable.value, {});
    if (!std::exchange(variable.is_written, false)) continue;
    const bool is_in_place = value.live_input() == variable.input && !value.storage->base;
    if (!is_in_place) changes.emplace_back(handles_[variable.input].variable.get(), tensor_of(value, gpu_.has_value()));
  }
  for (runtime::Variable& variable : variables) {
    if (const std::shared_ptr<runtime::Storage> storage = std::exchange(variable.lent, {}).lock())
      storage->tensor = std::make_shared<const tf::Tensor>(*tensors_[variable.input]);
  }
  for (auto& [variable, tensor] : changes) {
    // Sparse updates write to such a variable without asking who else refers to it.
    if (variable->copy_on_read_mode && !tensor.RefCountIsOne())
      tensor = copy_of(context_, tensor.dtype(), tensor.shape(), static_cast<const char*>(tensor.data()),
                       gpu_.has_value(), gpu_.has_value());
  }
  for (auto& [variable, tensor] : changes) *variable->tensor() = std::move(tensor);
}

}  // namespace xlalite::plugin
