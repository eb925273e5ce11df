#include "tensorflow/kernels/direct_call.h"

#include "tensorflow/c/tf_tensor_internal.h"
#include "tensorflow/core/common_runtime/rendezvous_mgr.h"
#include "tensorflow/core/framework/device.h"
#include "tensorflow/kernels/import_cluster.h"
#include "tensorflow/kernels/values.h"
#include "tensorflow/process.h"

namespace xlalite::plugin {
namespace {

// What TensorFlow gives each kernel in a call of a function.
class StepOfCall {
 public:
  StepOfCall(tf::FunctionLibraryRuntime& runtime, tf::OpKernelContext::Params& parameters)
      : container_(
            parameters.step_id = tf::FunctionLibraryRuntime::Options().step_id,
            [&runtime](const std::string& name) { runtime.device()->resource_manager()->Cleanup(name).IgnoreError(); }),
        rendezvous_(runtime.device_mgr()) {
    parameters.step_container = &container_;
    parameters.cancellation_manager = &cancellation_;
    parameters.rendezvous = &rendezvous_;
  }

 private:
  tf::ScopedStepContainer container_;
  tf::CancellationManager cancellation_;
  tf::PrivateIntraProcessRendezvous rendezvous_;
};

}  // namespace

DirectCall::DirectCall(const tf::NodeDef& op, std::shared_ptr<ClusterRunner> runner, std::vector<tf::Tensor> constants,
                       tf::FunctionLibraryRuntime& runtime, bool has_other_names)
    : runner_(std::move(runner)),
      argument_places_(attribute<std::vector<int64_t>>(op, "argument_places")),
      result_places_(attribute<std::vector<int64_t>>(op, "result_places")),
      constants_(std::move(constants)),
      runtime_(runtime),
      has_other_names_(has_other_names) {
  ensure(std::ranges::count(argument_places_, -1) == std::ssize(constants_), "a direct call lacks its constants");
  if (jit::SpeedCheck* check = runner_->cluster()->speed_check()) check->expect_direct_calls();
}

std::vector<tf::Tensor> DirectCall::constants_among(const tf::NodeDef& op, const Inputs& inputs) {
  std::vector<tf::Tensor> constants;
  for (size_t input = 0; const int64_t place : attribute<std::vector<int64_t>>(op, "argument_places")) {
    if (place < 0) constants.push_back(*inputs[input]);
    ++input;
  }
  return constants;
}

DirectOutcome DirectCall::run(std::span<const DirectInput> arguments, std::span<TF_Tensor*> results,
                              bool may_spare_copies) const {
  absl::InlinedVector<tf::Tensor, 8> lent;
  lent.reserve(std::ranges::count(arguments, nullptr, &DirectInput::tensor));
  Inputs tensors;
  tensors.reserve(arguments.size());
  for (const auto& [tensor, type, dims, data] : arguments) {
    tensors.push_back(tensor != nullptr ? &tf::TensorFromInterface(tensor->tensor)
                                        : &lent.emplace_back(borrowed(static_cast<tf::DataType>(type), dims, data)));
  }
  const auto copy_arrays = [&] { std::ranges::transform(lent, lent.begin(), pooled_copy_of); };
  // With a loop, a call may take any time.
  if (lent.empty() || !may_spare_copies || !runner_->cluster()->does_work_that_follows_from_shapes()) {
    copy_arrays();
    return run_on(tensors, results);
  }
  int64_t elements = 0;
  for (const tf::Tensor* tensor : tensors) elements += tensor->NumElements();
  const int size_class = jit::SpeedCheck::class_of(elements, /*has_company=*/false);
  Clock::Time start = Clock::now();
  if (!copies_.may_be_spared(size_class)) {
    copy_arrays();
    const Clock::Time end = Clock::now();
    copies_.note_copy(size_class, Clock::Duration(end - std::exchange(start, end)).count());
  }
  DirectOutcome outcome = run_on(tensors, results);
  if (outcome.has_run) copies_.note_run(size_class, nanoseconds_since(start));
  return outcome;
}

DirectOutcome DirectCall::run_on(const Inputs& arguments, std::span<TF_Tensor*> results) const {
  Inputs inputs;
  inputs.reserve(argument_places_.size());
  for (size_t constant = 0; const int64_t place : argument_places_)
    inputs.push_back(place < 0 ? &constants_[constant++] : arguments.at(place));
  tf::FunctionLibraryRuntime& runtime = runtime_.get();
  tf::OpKernelContext::Params parameters;
  parameters.device = runtime.device();
  parameters.resource_manager = runtime.device()->resource_manager();
  parameters.function_library = &runtime;
  parameters.session_config = runtime.config_proto();
  parameters.runner = runtime.runner();
  std::optional<StepOfCall> step;  // No kernel of an op that we compile uses it.
  if (runner_->has_host_calls()) step.emplace(runtime, parameters);
  tf::OpKernelContext context(&parameters, 0);
  std::vector<tf::Tensor> tensors;
  using enum ClusterRunner::Caller;
  if (!runner_->run(&context, inputs, has_other_names_ ? kOnlyForCode : kUsual, tensors)) return {};
  if (!context.status().ok()) return {true, context.status().raw_code(), std::string(context.status().message())};
  const size_t computed = tensors.size();
  for (const int64_t place : result_places_) {
    const tf::Tensor* passed = place < 0 ? arguments.at(~place) : nullptr;
    if (passed != nullptr) tensors.push_back(is_borrowed(*passed) ? pooled_copy_of(*passed) : *passed);
  }
  for (size_t result = 0, passed = computed; const int64_t place : result_places_)
    results[result++] = new TF_Tensor{new tf::TensorInterface(tensors[place < 0 ? passed++ : place])};
  ++process().context.stats.direct_calls;
  return {true};
}

}  // namespace xlalite::plugin
