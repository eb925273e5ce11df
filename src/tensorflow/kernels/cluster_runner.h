// Runs the calls of one run op, as compiled code or in TensorFlow.
#pragma once

#include <atomic>

#include "jit/hand_backs.h"
#include "tensorflow/kernels/call_timer.h"
#include "tensorflow/kernels/dumper.h"
#include "tensorflow/kernels/resumable_call.h"

namespace xlalite::plugin {

inline absl::Status internal(const std::exception& error) {
  return absl::InternalError(text("xlalite: {}", error.what()));
}

jit::Environment environment_of(tf::OpKernelContext* context);

// Any number of threads may use one. A failure becomes the status of the call's context.
class ClusterRunner {
 public:
  enum class Caller : uint8_t {
    kUsual,
    kOpWithoutCode,  // Its compile op has found no program.
    kOnlyForCode,    // It has another way to make a call that the code cannot do.
  };

  // For this run op. With no cluster, TensorFlow runs every call.
  ClusterRunner(std::shared_ptr<jit::Cluster> cluster, const tf::NodeDef& op);

  // Returns false if the caller must take its other way. Nothing has changed then.
  bool run(tf::OpKernelContext* context, const Inputs& inputs, Caller caller, std::vector<tf::Tensor>& results);

  jit::Cluster* cluster() const { return cluster_.get(); }
  bool has_host_calls() const { return resources_.kernels.has_usual_ones(); }

 private:
  // What the speed check wants of a call.
  struct Timing {
    int size_class = 0;
    bool is_timed = false;
    bool is_for_tensorflow = false;
    std::shared_ptr<int64_t> dry_nanoseconds = nullptr;  // If the code has run the call too. The timer sets them.
  };

  int64_t elements_in(const Inputs& inputs) const;
  bool has_finite_inputs(tf::OpKernelContext* context, const Inputs& inputs) const;
  Timing timing_for(tf::OpKernelContext* context, const Inputs& inputs, bool has_company);
  void learn_from(const jit::Cluster::Outcome& outcome, tf::OpKernelContext* context, const Timing& timing,
                  CallTimer::Start start);
  std::shared_ptr<int64_t> time_dry_run(tf::OpKernelContext* context, const Inputs& inputs);
  jit::Cluster::Outcome run_proven(tf::OpKernelContext* context, const Inputs& inputs,
                                   std::vector<tf::Tensor>& results);
  void prove(tf::OpKernelContext* context, const Inputs& inputs, int program, bool waits);
  jit::Cluster::Outcome run_compiled(tf::OpKernelContext* context, const Inputs& inputs,
                                     const jit::Environment& environment, std::vector<tf::Tensor>& results);
  absl::Status run_in_tensorflow(tf::OpKernelContext* context, Inputs inputs, std::vector<tf::Tensor>& results);
  void count(const jit::Cluster::Outcome& outcome, const ResumableCall& call) const;
  void fall_back(tf::OpKernelContext* context, const Inputs& inputs, std::vector<tf::Tensor>& results);

  std::shared_ptr<jit::Cluster> cluster_;
  Fallback fallback_;
  Resources resources_;
  Usage* usage_ = nullptr;
  std::vector<int64_t> weights_;
  size_t result_count_;
  std::vector<bool> are_views_;
  Dumper dumper_;
  CallTimer timer_;
  jit::HandBacks hand_backs_;
  std::mutex awaited_proof_;
  std::atomic<int> running_calls_ = 0;
};

}  // namespace xlalite::plugin
