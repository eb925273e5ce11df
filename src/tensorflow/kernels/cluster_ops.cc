#include "tensorflow/kernels/cluster_ops.h"

#include "report/numerics.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/kernels/cluster_runner.h"
#include "tensorflow/kernels/collective.h"
#include "tensorflow/kernels/direct_entry.h"
#include "tensorflow/kernels/error_origin.h"
#include "tensorflow/kernels/import_cluster.h"

namespace xlalite::plugin {
namespace {

using jit::Cluster;

// The key is 0 if no program fits the call, and else 1. The run op chooses the program itself.
bool may_have_code(tf::OpKernelContext* context) {
  const tf::Tensor& key = context->input(context->num_inputs() - 1);
  return key.NumElements() == 1 && *static_cast<const int32_t*>(key.data()) != 0;
}

std::shared_ptr<Cluster> cluster_for(tf::OpKernelConstruction* context) {
  return cluster_of(context->def(), context->device(), context->graph_def_version());
}

class CompileKernel : public tf::OpKernel {
 public:
  explicit CompileKernel(tf::OpKernelConstruction* context) : OpKernel(context), cluster_(cluster_for(context)) {
    OP_REQUIRES_OK(context, context->GetAttr("frame_places", &frame_places_));
  }

  bool IsExpensive() override { return cluster_ && !cluster_->flags().enable_lazy_compilation; }

  void Compute(tf::OpKernelContext* context) override {
    bool may_run = true;
    try {
      if (cluster_ && cluster_->needs_first_program()) {
        const Arguments arguments(context, inputs_of(context, frame_places_));
        may_run = cluster_->has_program_for(arguments.all(), environment_of(context));
      }
    } catch (const std::exception&) {
      may_run = false;
    }
    context->set_output(0, may_run ? yes_ : no_);
  }

 private:
  std::shared_ptr<Cluster> cluster_;
  tf::Tensor no_{int32_t{0}};
  tf::Tensor yes_{int32_t{1}};
  std::vector<int64_t> frame_places_;
};

class RunKernel : public tf::AsyncOpKernel {
 public:
  explicit RunKernel(tf::OpKernelConstruction* context) : AsyncOpKernel(context), cluster_(cluster_for(context)) {
    OP_REQUIRES_OK(context, context->GetAttr("frame_places", &frame_places_));
    try {
      const auto node = attribute<std::string>(def(), "collective");
      entry_ = cluster_ ? DirectEntry::with_id(attribute<int64_t>(def(), "entry")) : nullptr;
      runner_ = entry_ ? entry_->runner_of_warm_start(cluster_->name()) : nullptr;
      if (!runner_) runner_ = std::make_shared<ClusterRunner>(cluster_, def());
      if (!node.empty())
        collective_.emplace(context, node, (cluster_ ? cluster_->flags() : flags::Flags()).collective_timeout);
    } catch (const std::exception& error) {
      context->CtxFailure(internal(error));
    }
  }

  // Direct calls that are running go on, and later ones get the new op with its new random streams.
  ~RunKernel() override {
    if (direct_call_) entry_->withdraw(*direct_call_);
  }

  AsyncOpKernel* AsAsync() override { return collective_ ? this : nullptr; }

  void Compute(tf::OpKernelContext* context) override {
    if (collective_) return AsyncOpKernel::Compute(context);
    std::vector<tf::Tensor> results = run(context);
    if (context->status().ok()) finish(context, results);
    if (!context->status().ok()) error_origin_.pass_on(context);
  }

  void ComputeAsync(tf::OpKernelContext* context, DoneCallback done) override {
    done = [this, context, end = std::move(done)] {
      if (!context->status().ok()) error_origin_.pass_on(context);
      end();
    };
    std::vector<tf::Tensor> operands = run(context);
    if (!context->status().ok() || !collective_) return done();
    collective_->run(
        context, std::move(operands),
        [this, context, done = std::move(done)](const absl::Status& status, std::vector<tf::Tensor> results) {
          OP_REQUIRES_OK_ASYNC(context, status, done);
          finish(context, results);
          done();
        });
  }

 private:
  // On one path or the other. It may also fail the op.
  std::vector<tf::Tensor> run(tf::OpKernelContext* context) {
    Inputs inputs;
    try {
      inputs = inputs_of(context, frame_places_);
      if (entry_) offer_direct_calls(context, inputs);
    } catch (const std::exception& error) {
      context->SetStatus(internal(error));
      return {};
    }
    std::vector<tf::Tensor> results;
    using enum ClusterRunner::Caller;
    runner_->run(context, inputs, may_have_code(context) ? kUsual : kOpWithoutCode, results);
    return results;
  }

  // Only a call shows the op's constants.
  void offer_direct_calls(tf::OpKernelContext* context, const Inputs& inputs) {
    std::call_once(has_direct_call_, [&] {
      direct_call_ = std::make_shared<DirectCall>(def(), runner_, DirectCall::constants_among(def(), inputs),
                                                  *context->function_library());
    });
    entry_->offer(direct_call_, def());
  }

  void finish(tf::OpKernelContext* context, std::vector<tf::Tensor>& results) const {
    try {
      if (cluster_ && cluster_->flags().print_cluster_outputs)
        report::print_outputs(cluster_->name(), cluster_->function(), Arguments(results).all());
      if (cluster_ && cluster_->flags().check_cluster_output_numerics)
        report::check_numerics(cluster_->name(), cluster_->function(), "_Retval", Arguments(results).all());
    } catch (const std::exception& error) {
      return context->SetStatus(absl::InvalidArgumentError(error.what()));
    }
    for (int output = 0; output < context->num_outputs(); ++output)
      context->set_output(output, std::move(results[output]));
  }

  std::shared_ptr<Cluster> cluster_;
  std::shared_ptr<ClusterRunner> runner_;
  std::shared_ptr<DirectEntry> entry_;  // Null unless the op is all of a function that Python calls.
  std::once_flag has_direct_call_;
  std::shared_ptr<DirectCall> direct_call_;
  std::optional<Collective> collective_;
  ErrorOrigin error_origin_;
  std::vector<int64_t> frame_places_;
};

class KeepKernel : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;
  bool IsExpensive() override { return false; }
  void Compute(tf::OpKernelContext* /*context*/) override {}
};

#define XLALITE_CLUSTER_OP(name)                 \
  REGISTER_OP(name)                              \
      .Input("constants: Tconstants")            \
      .Input("args: Targs")                      \
      .Input("resources: Nresources * resource") \
      .Attr("Tconstants: list(type) >= 0")       \
      .Attr("Targs: list(type) >= 0")            \
      .Attr("Nresources: int >= 0")              \
      .Attr("definition: string")                \
      .Attr("cluster: string")                   \
      .Attr("shapes: list(shape) >= 0")          \
      .Attr("tensors: list(string) >= 0")        \
      .Attr("weights: list(int) >= 0")           \
      .Attr("frame_places: list(int) >= 0")      \
      .Attr("flags: string")                     \
      .Attr("has_sizes_from_data: bool")         \
      .SetShapeFn(tf::shape_inference::UnknownShape)

}  // namespace

void register_cluster_ops() {
  // Its state keeps both ops from being folded. The run op has none, since a session keeps stateful kernels for longer
  // than the function runtime that its fallback uses.
  XLALITE_CLUSTER_OP("_XlaliteCompile").Output("key: int32").SetIsStateful();
  XLALITE_CLUSTER_OP("_XlaliteRun")
      .Input("key: int32")
      .Output("results: Tresults")
      .Attr("Tresults: list(type) >= 0")
      .Attr("collective: string = ''")
      .Attr("entry: int = 0")
      .Attr("argument_places: list(int) = []")
      .Attr("result_places: list(int) = []")
      .SetIsDistributedCommunication();  // Or the executor turns a lost peer's error into an internal one.

  REGISTER_OP("_XlaliteKeep").SetIsStateful().SetShapeFn(tf::shape_inference::NoOutputs);
  REGISTER_KERNEL_BUILDER(Name("_XlaliteKeep").Device(tf::DEVICE_CPU), KeepKernel);
  REGISTER_KERNEL_BUILDER(Name("_XlaliteCompile").Device(tf::DEVICE_CPU), CompileKernel);
  REGISTER_KERNEL_BUILDER(Name("_XlaliteRun").Device(tf::DEVICE_CPU), RunKernel);
  // Attributes of each node put its int32 tensors on the CPU (insert_clusters.cc).
  REGISTER_KERNEL_BUILDER(Name("_XlaliteKeep").Device(tf::DEVICE_GPU), KeepKernel);
  REGISTER_KERNEL_BUILDER(Name("_XlaliteCompile").Device(tf::DEVICE_GPU).HostMemory("resources").HostMemory("key"),
                          CompileKernel);
  REGISTER_KERNEL_BUILDER(Name("_XlaliteRun").Device(tf::DEVICE_GPU).HostMemory("resources").HostMemory("key"),
                          RunKernel);
}

}  // namespace xlalite::plugin
