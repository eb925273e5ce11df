// TensorFlow's GPU, as the runtime sees it.
#pragma once

#include <optional>

#include "runtime/gpu.h"
#include "tensorflow/convert.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace xlalite::plugin {

// Our ops have these inputs in host memory on a GPU too, as the arguments of TensorFlow's functions do.
inline bool is_kept_on_host(tf::DataType type) { return type == tf::DT_INT32 || tf::DataTypeAlwaysOnHost(type); }

// With the op's stream and allocator. Nothing for an op on a CPU.
std::optional<runtime::Device> gpu_of(tf::OpKernelContext* context);

// A copy in new memory, of the op's device or of the host. Only one from a GPU to the host waits.
tf::Tensor copy_of(tf::OpKernelContext* context, tf::DataType type, const tf::TensorShape& shape, const char* data,
                   bool is_on_gpu, bool goes_to_gpu);

}  // namespace xlalite::plugin
