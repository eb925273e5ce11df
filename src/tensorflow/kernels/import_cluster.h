// From the attributes of one of our ops to the cluster that it stands for.
#pragma once

#include "jit/cluster.h"
#include "tensorflow/convert.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace xlalite::plugin {

template <typename T>
T attribute(tf::OpKernelConstruction* context, const char* name) {
  T value;
  throw_if_failed(context->GetAttr(name, &value));
  return value;
}

// All kernels of one cluster share it. Null if it cannot be made; TensorFlow then runs every call.
std::shared_ptr<jit::Cluster> cluster_of(tf::OpKernelConstruction* context);

}  // namespace xlalite::plugin
