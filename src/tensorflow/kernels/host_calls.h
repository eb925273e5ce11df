// Runs TensorFlow's own kernels within a cluster.
#pragma once

#include <map>
#include <mutex>

#include "absl/container/inlined_vector.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/kernels/origins.h"

namespace xlalite::plugin {

using Tensors = absl::InlinedVector<tf::Tensor, 4>;

// One kernel for each host call of a run op, for all its calls. So a random op has one stream, whatever runs around it.
class HostKernels {
 public:
  explicit HostKernels(const Origins* origins)
      : origins_(origins), kernels_(origins == nullptr ? 0 : origins->host_nodes.size()) {}

  size_t size() const { return kernels_.size(); }
  bool has_usual_ones() const { return origins_ != nullptr && origins_->has_usual_host_calls; }
  const Origins::HostNode& node(int id) const { return origins_->host_nodes.at(id); }
  // Makes it at the first call.
  absl::StatusOr<tf::OpKernel*> kernel(int id, tf::OpKernelContext* context);

 private:
  struct Entry {
    std::once_flag is_made;
    absl::Status status;
    std::unique_ptr<tf::OpKernel> kernel;
  };

  const Origins* origins_;
  std::vector<Entry> kernels_;
};

// The host calls of one call of a cluster.
class HostCalls {
 public:
  HostCalls(HostKernels& kernels, tf::OpKernelContext* context);

  // The kernel may overwrite an operand that nothing else refers to.
  absl::Status run(int id, Tensors& operands, Tensors& results);
  // As in runtime::CallInputs.
  void commit();
  void rewind();

 private:
  struct Outcome {
    absl::Status status;
    Tensors results;
  };

  // What a kernel with effects has given since the last commit.
  struct Journal {
    std::vector<Outcome> outcomes;
    size_t committed = 0;
    size_t used = 0;
  };

  absl::Status compute(int id, Tensors& operands, Tensors& results);

  HostKernels& kernels_;
  tf::OpKernelContext* context_;
  tf::OpKernelContext::Params parameters_;
  absl::InlinedVector<tf::AllocatorAttributes, 4> attributes_;
  std::map<int, Journal> journals_;
};

}  // namespace xlalite::plugin
