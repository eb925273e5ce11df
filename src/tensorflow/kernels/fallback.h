// Has TensorFlow run the function of a cluster, or a piece of it.
#pragma once

#include <map>
#include <mutex>

#include "jit/cluster.h"
#include "tensorflow/convert.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/kernels/origins.h"

namespace xlalite::plugin {

class Fallback {
 public:
  explicit Fallback(tf::OpKernelConstruction* context);
  Fallback(const jit::Cluster& cluster, int piece);
  ~Fallback();
  Fallback(const Fallback&) = delete;
  Fallback& operator=(const Fallback&) = delete;

  // The caller runs ops too. It waits, since after an asynchronous kernel the executor wakes another thread, which
  // costs a small graph a third of its time. `nanoseconds` leaves out the first call's set-up.
  absl::Status run(tf::OpKernelContext* context, const std::vector<tf::Tensor>& arguments,
                   std::vector<tf::Tensor>& results, int64_t& nanoseconds);

 private:
  using Handle = tf::FunctionLibraryRuntime::Handle;
  absl::StatusOr<Handle> instantiate(tf::OpKernelContext* context, size_t inputs, size_t results);

  tf::NameAttrList function_;
  std::optional<tf::FunctionLibraryDefinition> own_library_;
  std::mutex mutex_;
  std::map<tf::FunctionLibraryRuntime*, Handle> handles_;
};

// Makes the function of each piece when that first runs.
class Pieces {
 public:
  explicit Pieces(std::shared_ptr<const jit::Cluster> cluster) : cluster_(std::move(cluster)) {}

  Fallback& at(int piece) {
    const std::scoped_lock lock(mutex_);
    return fallbacks_.try_emplace(piece, *cluster_, piece).first->second;
  }

 private:
  std::shared_ptr<const jit::Cluster> cluster_;
  std::mutex mutex_;
  std::map<int, Fallback> fallbacks_;
};

}  // namespace xlalite::plugin
