// A call of a cluster, of which TensorFlow may run some steps.
#pragma once

#include "tensorflow/kernels/arguments.h"
#include "tensorflow/kernels/fallback.h"
#include "tensorflow/kernels/host_calls.h"
#include "tensorflow/usage.h"

namespace xlalite::plugin {

// What a run op keeps for all its calls.
struct Resources {
  explicit Resources(const std::shared_ptr<const jit::Cluster>& cluster)
      : pieces(cluster),
        kernels(cluster ? static_cast<const Origins*>(cluster->origins()) : nullptr),
        cleared_weights(cluster ? border_of(cluster->function(), "_Arg").size() : 0) {}

  Pieces pieces;
  HostKernels kernels;
  ClearedWeights cleared_weights;
  std::vector<Tally*> host_call_usage;  // By id. Empty unless usage is kept.
};

class ResumableCall : public Arguments {
 public:
  ResumableCall(tf::OpKernelContext* context, const Inputs& inputs, const jit::Cluster& cluster,
                std::span<const int64_t> weights, Resources& resources)
      : Arguments(context, inputs,
                  {cluster.written(), cluster.sparsely_used(), weights, &resources.cleared_weights,
                   resources.kernels.has_usual_ones()}),
        context_(context),
        record_(cluster.record()),
        resources_(resources) {}
  ~ResumableCall() override { end_isolation(); }

  bool has_waiters() const override;
  void isolate(std::deque<runtime::Variable>& variables) override;
  bool admit_waiters(std::deque<runtime::Variable>& variables) override;
  void give_turn(std::deque<runtime::Variable>& variables) override;
  // A failure becomes the status of the op.
  bool run_in_tensorflow(int piece, std::deque<runtime::Variable>& variables, std::span<runtime::Value> arguments,
                         std::span<runtime::Value> results) override;

  bool call_host(int id, bool is_for_program, std::deque<runtime::Variable>& variables,
                 std::span<runtime::Value> operands, std::span<runtime::Value> results) override;
  void commit_host_calls() override { host_calls().commit(); }
  void rewind_host_calls() override { host_calls().rewind(); }

  // Of the latest host call. It is the op's only if the call stops there.
  const absl::Status& host_status() const { return host_status_; }
  int64_t nanoseconds_in_tensorflow() const { return nanoseconds_in_tensorflow_; }

 private:
  // A variable of the call's own, which takes the place of a real one while the call is isolated.
  struct StandIn {
    int input;
    tf::core::RefCountPtr<tf::Var> real;
    tf::Tensor handle;
    bool has_the_tensor = false;  // It has taken that from the real one, which is locked.
  };

  void end_isolation();
  void let_go(std::deque<runtime::Variable>& variables);
  HostCalls& host_calls() { return host_calls_ ? *host_calls_ : host_calls_.emplace(resources_.kernels, context_); }
  tf::Tensor operand_in_buffer(int id, size_t place, const runtime::Value& value);
  runtime::Value result_for_buffer(size_t place);
  tf::Tensor operand_of(const runtime::Value& value);

  tf::OpKernelContext* context_;
  report::ClusterRecord* record_;
  Resources& resources_;
  std::optional<HostCalls> host_calls_;
  absl::Status host_status_;
  std::vector<StandIn> stand_ins_;  // By their inputs.
  std::vector<VariableLock> real_locks_;
  // These spare a small host call most of its allocations.
  std::vector<Tensors> host_operands_;  // By id.
  Tensors host_results_;
  std::vector<Dims> host_result_dims_;
  std::map<const char*, tf::Tensor> constants_;  // Copied once in a call.
  int64_t nanoseconds_in_tensorflow_ = 0;
};

}  // namespace xlalite::plugin
