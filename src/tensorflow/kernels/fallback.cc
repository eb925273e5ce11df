#include "tensorflow/kernels/fallback.h"

#include <chrono>
#include <optional>

#include "tensorflow/core/framework/device.h"
#include "tensorflow/fallback_function.h"
#include "tensorflow/kernels/caller_runs_executor.h"

namespace xlalite::plugin {

Fallback::Fallback(tf::OpKernelConstruction* context) {
  OP_REQUIRES_OK(context, context->GetAttr("function", &function_));
}

Fallback::Fallback(const jit::Cluster& cluster, int piece)
    : own_library_(static_cast<const Origins*>(cluster.origins())->library) {
  function_.set_name(text("xlalite_piece_{}", to_text(Hash::of(cluster.name(), piece))));
  const auto original_of = [](const graph::Node& node) -> const tf::Node& {
    ensure(node.origin != nullptr, "{} is none of TensorFlow's nodes", node.name);
    return *static_cast<const tf::Node*>(node.origin);
  };
  add_fallback_function(function_.name(), cluster.piece(piece), original_of, *own_library_);
}

Fallback::~Fallback() {
  for (const auto& [library, handle] : handles_) library->ReleaseHandle(handle).IgnoreError();
}

// As a function of its own, so that it gets the rewrites that follow ours, oneDNN's among them.
absl::StatusOr<Fallback::Handle> Fallback::instantiate(tf::OpKernelContext* context, size_t inputs, size_t results) {
  tf::FunctionLibraryRuntime* library = context->function_library();
  const std::scoped_lock lock(mutex_);
  if (const auto found = handles_.find(library); found != handles_.end()) return found->second;
  tf::FunctionLibraryRuntime::InstantiateOptions options;
  options.target = context->device()->name();
  options.is_multi_device_function = true;
  options.lib_def = own_library_ ? &*own_library_ : nullptr;
  options.input_devices.assign(inputs, options.target);
  options.output_devices.assign(results, options.target);
  if (library->config_proto() != nullptr) options.config_proto = *library->config_proto();
  // As TensorFlow would have. An op that fails inside a call cancels the loop around it, whose error may then come
  // first.
  options.config_proto.mutable_graph_options()->mutable_optimizer_options()->set_do_function_inlining(true);
  Handle handle = 0;
  TF_RETURN_IF_ERROR(library->Instantiate(function_.name(), tf::AttrSlice(&function_.attr()), options, &handle));
  return handles_[library] = handle;
}

absl::Status Fallback::run(tf::OpKernelContext* context, const std::vector<tf::Tensor>& arguments,
                           std::vector<tf::Tensor>& results, int64_t& nanoseconds) {
  TF_ASSIGN_OR_RETURN(const Handle handle, instantiate(context, arguments.size(), results.size()));
  const auto start = std::chrono::steady_clock::now();
  const auto executor = std::make_shared<CallerRunsExecutor>(*context->runner());
  std::function<void(std::function<void()>)> runner = [executor](std::function<void()> task) {
    // The last task may destroy this function before `add` has returned.
    std::shared_ptr(executor)->add(std::move(task));
  };
  tf::FunctionLibraryRuntime::Options options(context->step_id());
  // In the step's own, parallel iterations of a loop would send under the same keys.
  options.create_rendezvous = true;
  // An op that fails cancels its manager. In the step's own, another cluster could then report that before our error.
  std::optional<tf::CancellationManager> cancellation;
  tf::CancellationManager* of_step = context->cancellation_manager();
  options.cancellation_manager = of_step == nullptr ? nullptr : &cancellation.emplace(of_step);
  // That constructor joins the parent first and clears its own flag then, so it forgets a cancellation in between.
  if (of_step != nullptr && (of_step->IsCancelling() || of_step->IsCancelled())) cancellation->StartCancel();
  options.step_container = context->step_container();
  options.stats_collector = context->stats_collector();
  options.runner = &runner;
  options.run_all_kernels_inline = context->run_all_kernels_inline();

  absl::Status status;
  results.clear();
  context->function_library()->Run(options, handle, arguments, &results, [&status, executor](const absl::Status& own) {
    status = own;
    executor->finish();
  });
  executor->work_until_finished();
  nanoseconds = std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
  return status;
}

}  // namespace xlalite::plugin
