// TensorFlow's GPU, as the runtime sees it.
#pragma once

#include <optional>

#include "compiler/backend.h"
#include "runtime/gpu/device.h"
#include "tensorflow/convert.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace xlalite::plugin {

inline bool is_gpu(const tf::DeviceBase* device) { return graph::is_gpu(device->name()); }

const compiler::Backend& backend_of(tf::OpKernelContext* context);
// Of the device's pool, those that can run at one time.
int threads_of(tf::OpKernelContext* context);
// The count of runtime::ThreadPool for that pool, which several devices may share.
std::atomic<int>& busy_teams_of(tf::OpKernelContext* context);
// With the op's stream and allocator. Nothing for an op on a CPU.
std::optional<runtime::Gpu> gpu_of(tf::OpKernelContext* context);

// A copy in new memory, of the op's device or of the CPU. Only one from a GPU to the CPU waits.
tf::Tensor copy_of(tf::OpKernelContext* context, tf::DataType type, const tf::TensorShape& shape, const char* data,
                   bool is_on_gpu, bool goes_to_gpu);

}  // namespace xlalite::plugin
