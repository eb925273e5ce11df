// The inputs of one call of a cluster as the runtime sees them, and its results as TensorFlow does.
#pragma once

#include <forward_list>
#include <span>

#include "runtime/call.h"
#include "tensorflow/convert.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_var.h"
#include "tensorflow/kernels/gpu_device.h"
#include "tensorflow/kernels/lent_memory.h"
#include "tensorflow/kernels/variable_lock.h"

namespace xlalite::plugin {

using Inputs = absl::InlinedVector<const tf::Tensor*, 8>;

// `frame_places` has the place of each in the call's frame, or -1 if it is the op's next input.
Inputs inputs_of(tf::OpKernelContext* context, std::span<const int64_t> frame_places);

// What a cluster does with its inputs. The lists have places, which ascend.
struct InputUses {
  std::span<const int> written = {};        // These variables are locked, so that concurrent callers lose no update.
  std::span<const int> sparsely_used = {};  // These turn to copy-on-read mode, as they do in TensorFlow.
  std::span<const int64_t> weights = {};    // Constants, and resource variables or their values.
  ClearedWeights* cleared = nullptr;        // It is needed if there are weights.
  bool may_be_opaque = false;               // A handle that leads to no numbers is then an opaque value.
};

class Arguments : public runtime::CallInputs {
 public:
  // For a handle it takes the variable's value, and throws Unsupported if there is none.
  Arguments(tf::OpKernelContext* context, Inputs inputs, const InputUses& uses = {});
  explicit Arguments(const std::vector<tf::Tensor>& tensors);
  Arguments(const Arguments&) = delete;
  Arguments& operator=(const Arguments&) = delete;

  std::span<const ir::Argument> all() const { return arguments_; }

  std::vector<runtime::Value> arguments(std::deque<runtime::Variable>& variables) const override;
  const runtime::Gpu* device() const override { return gpu_ ? &*gpu_ : nullptr; }
  runtime::Hold hold(int input) const override;
  bool may_overwrite(int input) const override;
  bool has_waiters() const override;
  bool has_changes() const override;
  int64_t releases() const override { return releases_; }
  bool is_cancelled() const override;
  bool is_traced() const override;
  void trace(const std::string& kernel, const std::function<void()>& launch) const override;

  // Converts the results, and then gives each written variable its new value. `are_views` tells the results that
  // TensorFlow too may give with no copy.
  std::vector<tf::Tensor> commit(std::span<runtime::Value> results, std::deque<runtime::Variable>& variables,
                                 const std::vector<bool>& are_views) const;
  // Gives each written variable its new value. The call's other values keep what they have read.
  void write_back(std::deque<runtime::Variable>& variables) const;
  // Ends the call, and turns the variables that have met a sparse op to copy-on-read mode.
  void turn_after_sparse_ops(const std::deque<runtime::Variable>& variables);

 protected:
  struct Handle {
    tf::core::RefCountPtr<tf::Var> variable;
    int first = -1;  // If it is locked: the first input that is this variable.
    bool is_written = false;
  };

  void unlock();
  void take_anew(std::deque<runtime::Variable>& variables);
  tf::Tensor tensor_of(const runtime::Value& value, bool goes_to_gpu) const;
  std::span<Handle> handles() { return handles_; }
  std::vector<VariableLock>& locks() { return locks_; }
  const tf::Tensor& tensor_at(int input) const { return *tensors_[input]; }
  tf::Tensor copy_at(int input) const;

 private:
  void look_up_variables();
  void copy_arrays_before_waiting();
  void turn_to_copy_on_read(int input);
  void take_variables();
  void lend(runtime::Variable& variable, std::span<const int64_t> dims) const;
  void view();
  bool is_copied_on_read(int input) const;
  bool is_on_gpu(int input) const { return gpu_ && !is_kept_on_cpu(tensors_[input]->dtype()); }

  tf::OpKernelContext* context_ = nullptr;
  std::optional<runtime::Gpu> gpu_;
  InputUses uses_;
  Inputs inputs_;
  Inputs tensors_;               // With the value in the place of each handle.
  std::vector<Handle> handles_;  // For each input, or empty.
  std::vector<tf::Tensor> snapshots_;
  std::forward_list<tf::Tensor> array_copies_;
  // Of the written variables, and of those in copy-on-read mode. To keep the latter locked saves their copy.
  std::vector<VariableLock> locks_;
  int64_t releases_ = 0;
  absl::InlinedVector<int64_t, 32> dims_;
  absl::InlinedVector<ir::Argument, 8> arguments_;
};

}  // namespace xlalite::plugin
