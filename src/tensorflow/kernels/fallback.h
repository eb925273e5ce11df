// Has TensorFlow run the function of a cluster, or a piece of it.
#pragma once

#include <map>

#include "base/forks.h"
#include "jit/cluster.h"
#include "runtime/thread_choice.h"
#include "tensorflow/convert.h"
#include "tensorflow/core/common_runtime/executor.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/kernels/arguments.h"
#include "tensorflow/kernels/origins.h"
#include "tensorflow/kernels/own_runtime.h"

namespace xlalite::plugin {

class Fallback {
 public:
  // Of the op's whole function. `cluster` may be null.
  explicit Fallback(const jit::Cluster* cluster)
      : cluster_(cluster), function_(cluster == nullptr ? nullptr : &cluster->function()) {}
  Fallback(const jit::Cluster& cluster, int piece) : cluster_(&cluster), function_(&cluster.piece(piece)) {}

  // The first call makes the kernels, which `nanoseconds` leaves out. The caller runs ops too. It waits, since after an
  // asynchronous kernel the executor wakes another thread, which costs a small graph a third of its time.
  absl::Status run(tf::OpKernelContext* context, const Inputs& arguments, std::vector<tf::Tensor>& results,
                   int64_t& nanoseconds);

 private:
  absl::Status make_executor(tf::OpKernelContext* context);
  absl::Status run_on_pool(tf::OpKernelContext* context, tf::Executor::Args& call) const;

  const jit::Cluster* cluster_;
  const graph::Graph* function_;
  std::once_flag is_made_;
  absl::Status status_;
  tf::FunctionLibraryDefinition library_{tf::OpRegistry::Global()};
  std::optional<OwnRuntime> runtime_;  // It also gets the functions of the calls that are not inlined.
  std::unique_ptr<tf::Graph> graph_;
  std::unique_ptr<tf::Executor> executor_;
  runtime::ThreadChoice threads_{1e6};  // Beside a millisecond, waking a thread costs little.
};

// Makes the fallback of each piece when that first runs.
class Pieces {
 public:
  explicit Pieces(std::shared_ptr<const jit::Cluster> cluster) : cluster_(std::move(cluster)) {}

  Fallback& at(int piece) {
    const std::scoped_lock lock(mutex_);
    return fallbacks_.try_emplace(piece, *cluster_, piece).first->second;
  }

 private:
  std::shared_ptr<const jit::Cluster> cluster_;
  Mutex mutex_;
  std::map<int, Fallback> fallbacks_;
};

}  // namespace xlalite::plugin
