#include "tensorflow/kernels/fallback.h"

#include <optional>

#include "tensorflow/cluster_graph.h"
#include "tensorflow/control.h"
#include "tensorflow/core/common_runtime/function.h"
#include "tensorflow/core/common_runtime/local_executor_params.h"
#include "tensorflow/core/common_runtime/rendezvous_mgr.h"
#include "tensorflow/core/framework/device.h"
#include "tensorflow/kernels/caller_runs_executor.h"
#include "tensorflow/kernels/fallback_graph.h"
#include "tensorflow/kernels/gpu_device.h"
#include "tensorflow/process.h"

namespace xlalite::plugin {
namespace {

class Frame : public tf::CallFrameInterface {
 public:
  Frame(const Inputs& arguments, std::vector<tf::Tensor>& results) : arguments_(arguments), results_(results) {}

  size_t num_args() const override { return arguments_.size(); }
  size_t num_retvals() const override { return results_.size(); }

  absl::Status GetArg(int index, const tf::Tensor** value) override {
    *value = arguments_[index];
    return absl::OkStatus();
  }

  absl::Status SetRetval(int index, const tf::Tensor& value) override {
    results_[index] = value;
    return absl::OkStatus();
  }

 private:
  const Inputs& arguments_;
  std::vector<tf::Tensor>& results_;
};

// A call that asks for XLA has a kernel that no registry knows.
absl::Status make_kernel(tf::FunctionLibraryRuntime* runtime, const std::shared_ptr<const tf::NodeProperties>& node,
                         tf::OpKernel** kernel) {
  const tf::CustomKernelCreator* custom = tf::GetDefaultCustomKernelCreator();
  if (custom == nullptr || !custom->CanCreateKernel(*runtime, node))
    return tf::CreateNonCachedKernel(runtime->device(), runtime, node, runtime->graph_def_version(), kernel);
  std::unique_ptr<tf::OpKernel> made;
  TF_RETURN_IF_ERROR(custom->CreateKernel(runtime, node, &made));
  *kernel = made.release();
  return absl::OkStatus();
}

// A function would copy each int32 result to the CPU, and our op gives only some there.
void keep_results_on_gpu(tf::Graph& graph, const tf::OpKernelContext& context) {
  for (tf::Node* result : std::vector<tf::Node*>(graph.op_nodes().begin(), graph.op_nodes().end())) {
    if (!result->IsRetval() || result->input_type(0) != tf::DT_INT32) continue;
    if (context.output_memory_type(static_cast<int>(result->attrs().Find("index")->i())) == tf::HOST_MEMORY) continue;
    tf::NodeDef definition = result->def();
    definition.set_op(tf::FunctionLibraryDefinition::kDeviceRetOp);
    tf::Node* on_gpu = add_node(graph, std::move(definition));
    for (const tf::Edge* edge : result->in_edges())
      graph.AddEdge(edge->src(), edge->src_output(), on_gpu, edge->dst_input());
    graph.RemoveNode(result);
  }
}

}  // namespace

absl::Status Fallback::make_executor(tf::OpKernelContext* context) try {
  if (cluster_ == nullptr) {
    graph_ = decode_cluster(context->op_kernel().def(), library_);
  } else {
    TF_RETURN_IF_ERROR(library_.AddLibrary(static_cast<const Origins*>(cluster_->origins())->library));
    graph_ = graph_of_origins(*function_, library_);
  }
  if (is_gpu(context->device())) keep_results_on_gpu(*graph_, *context);
  tf::FunctionLibraryRuntime* runtime = &runtime_.emplace(*context->function_library()).get();
  TF_RETURN_IF_ERROR(prepare_to_run(graph_, library_, *runtime));
  if (has_functions(*graph_)) TF_RETURN_IF_ERROR(runtime_->library().AddLibrary(library_));
  const tf::LocalExecutorParams parameters{.device = runtime->device(),
                                           .function_library = runtime,
                                           .create_kernel = std::bind_front(make_kernel, runtime),
                                           .delete_kernel = tf::DeleteNonCachedKernel};
  tf::Executor* executor = nullptr;
  TF_RETURN_IF_ERROR(tf::NewLocalExecutor(parameters, *graph_, &executor));
  executor_.reset(executor);
  return absl::OkStatus();
} catch (const Error& error) {
  return absl::InternalError(text("xlalite: {}", error.what()));
}

absl::Status Fallback::run_on_pool(tf::OpKernelContext* context, tf::Executor::Args& call) const {
  const auto threads = std::make_shared<CallerRunsExecutor>(*context->runner());
  // The last task may destroy the runner before `add` has returned.
  call.runner = [threads](std::function<void()> task) { std::shared_ptr(threads)->add(std::move(task)); };
  absl::Status status;
  std::atomic<int>& running = process().context.parallel_fallbacks;
  ++running;
  executor_->RunAsync(call, [&status, threads](const absl::Status& own) {
    status = own;
    threads->finish();
  });
  threads->work_until_finished();
  --running;
  return status;
}

absl::Status Fallback::run(tf::OpKernelContext* context, const Inputs& arguments, std::vector<tf::Tensor>& results,
                           int64_t& nanoseconds) {
  std::call_once(is_made_, [&] { status_ = make_executor(context); });
  TF_RETURN_IF_ERROR(status_);
  const auto start = Clock::now();
  Frame frame(arguments, results);
  // In the step's own, parallel iterations of a loop would send under the same keys.
  tf::PrivateIntraProcessRendezvous rendezvous(context->function_library()->device_mgr());
  // An op that fails cancels its manager. In the step's own, another cluster could then report that before our error.
  std::optional<tf::CancellationManager> cancellation;
  tf::CancellationManager* of_step = context->cancellation_manager();
  tf::Executor::Args call;
  call.cancellation_manager = of_step == nullptr ? &cancellation.emplace() : &cancellation.emplace(of_step);
  // That constructor joins the parent first and clears its own flag then, so it forgets a cancellation in between.
  if (of_step != nullptr && (of_step->IsCancelling() || of_step->IsCancelled()))
    return absl::CancelledError("Operation was cancelled");
  call.step_id = context->step_id();
  call.rendezvous = &rendezvous;
  call.call_frame = &frame;
  call.session_config = context->session_config();
  call.step_container = context->step_container();
  call.stats_collector = context->stats_collector();
  call.run_all_kernels_inline = threads_.prefers_alone() || context->run_all_kernels_inline();
  call.runner = [](const std::function<void()>& task) { task(); };

  const absl::Status status = call.run_all_kernels_inline ? executor_->Run(call) : run_on_pool(context, call);
  nanoseconds = nanoseconds_since(start);
  threads_.note(call.run_all_kernels_inline, static_cast<double>(nanoseconds));
  return status;
}

}  // namespace xlalite::plugin
