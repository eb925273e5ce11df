// Has TensorFlow run the function of a cluster.
#pragma once

#include <map>
#include <mutex>

#include "tensorflow/kernels/arguments.h"

namespace xlalite::plugin {

class Fallback {
 public:
  explicit Fallback(tf::OpKernelConstruction* context);
  ~Fallback();
  Fallback(const Fallback&) = delete;
  Fallback& operator=(const Fallback&) = delete;

  // The caller runs ops too. It waits, since after an asynchronous kernel the executor wakes another thread, which
  // costs a small graph a third of its time. `nanoseconds` leaves out the first call's set-up.
  absl::Status run(tf::OpKernelContext* context, const Inputs& inputs, std::vector<tf::Tensor>& results,
                   int64_t& nanoseconds);

 private:
  using Handle = tf::FunctionLibraryRuntime::Handle;
  absl::StatusOr<Handle> instantiate(tf::OpKernelContext* context, size_t inputs, size_t results);

  tf::NameAttrList function_;
  std::mutex mutex_;
  std::map<tf::FunctionLibraryRuntime*, Handle> handles_;
};

}  // namespace xlalite::plugin
