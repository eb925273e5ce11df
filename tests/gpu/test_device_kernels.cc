// TensorFlow's package for CPUs has no math for a GPU. So the test device gets the CPU's kernels, which run on its
// memory.
#include <algorithm>
#include <map>
#include <set>

#include "stand_in.h"
#include "tensorflow/core/framework/kernel_def.pb.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace xlalite::stand_in {
namespace {

namespace tf = ::tensorflow;

class KernelOfTheCpu : public tf::OpKernel {
 public:
  explicit KernelOfTheCpu(tf::OpKernelConstruction* context) : OpKernel(context) {
    absl::Status status;
    kernel_ = tf::CreateOpKernel(tf::DEVICE_CPU, context->device(), context->device()->GetAllocator({}), def(),
                                 context->graph_def_version(), &status);
    OP_REQUIRES_OK(context, status);
  }

  void Compute(tf::OpKernelContext* context) override {
    const DeviceAccess access;
    kernel_->Compute(context);
  }

 private:
  std::unique_ptr<tf::OpKernel> kernel_;
};

// As in TensorFlow's kernels for GPUs, sizes and axes are on the host, and so is all of an op on int32.
bool is_on_host(const tf::OpDef::ArgDef& argument, const std::string& main_attribute, tf::DataType type) {
  static const std::set<std::string> kOfSizes = {"Index",     "Taxis", "Tidx",   "Tmultiples",
                                                 "Tpaddings", "Tperm", "Tshape", "index_type"};
  const bool is_main = !main_attribute.empty() && argument.type_attr() == main_attribute;
  if (type == tf::DT_INT32 && (is_main || argument.type() == tf::DT_BOOL)) return true;
  return argument.type() == tf::DT_INT32 || argument.type() == tf::DT_RESOURCE ||
         kOfSizes.contains(argument.type_attr());
}

std::string main_attribute_of(const tf::OpDef& op) {
  for (const char* name : {"T", "dtype", "Tparams"}) {
    const auto is_it = [&](const tf::OpDef::AttrDef& one) { return one.name() == name && one.type() == "type"; };
    if (std::ranges::any_of(op.attr(), is_it)) return name;
  }
  return "";
}

bool takes(const tf::KernelDef& kernel, const std::string& attribute, tf::DataType type) {
  return kernel.label().empty() && std::ranges::all_of(kernel.constraint(), [&](const auto& constraint) {
           return constraint.name() != attribute ||
                  std::ranges::count(constraint.allowed_values().list().type(), type) > 0;
         });
}

bool is_only_for_the_host(const tf::OpDef& op) {
  const auto is_no_number = [](const tf::OpDef::ArgDef& one) {
    return one.type() == tf::DT_STRING || one.type() == tf::DT_VARIANT;
  };
  const auto is_function = [](const tf::OpDef::AttrDef& one) { return one.type().find("func") != std::string::npos; };
  const bool is_on_variables = op.name().starts_with("Resource") || op.name().ends_with("VariableOp");
  return (op.is_stateful() && !is_on_variables) || std::ranges::any_of(op.input_arg(), is_no_number) ||
         std::ranges::any_of(op.output_arg(), is_no_number) || std::ranges::any_of(op.attr(), is_function);
}

void register_kernel(const tf::OpDef& op, const std::string& main_attribute, tf::DataType type) {
  tf::KernelDefBuilder kernel(op.name().c_str());
  kernel.Device(tf::DEVICE_GPU);
  if (!main_attribute.empty()) kernel.TypeConstraint(main_attribute.c_str(), type);
  for (const auto* arguments : {&op.input_arg(), &op.output_arg()}) {
    for (const tf::OpDef::ArgDef& argument : *arguments) {
      if (is_on_host(argument, main_attribute, type)) kernel.HostMemory(argument.name().c_str());
    }
  }
  const auto create = [](tf::OpKernelConstruction* context) -> tf::OpKernel* { return new KernelOfTheCpu(context); };
  const tf::kernel_factory::OpKernelRegistrar registrar(kernel.Build(), "KernelOfTheCpu", create);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): TensorFlow's name.
extern "C" __attribute__((visibility("default"))) void TF_InitKernel() {
  std::map<std::string, std::vector<tf::KernelDef>> by_op;
  const tf::KernelList all = tf::GetAllRegisteredKernels();
  for (const tf::KernelDef& kernel : all.kernel()) by_op[kernel.op()].push_back(kernel);
  for (const auto& [name, kernels] : by_op) {
    const tf::OpDef* op = nullptr;
    if (!tf::OpRegistry::Global()->LookUpOpDef(name, &op).ok() || is_only_for_the_host(*op)) continue;
    const std::string attribute = main_attribute_of(*op);
    for (const tf::DataType type :
         {tf::DT_FLOAT, tf::DT_DOUBLE, tf::DT_HALF, tf::DT_INT32, tf::DT_INT64, tf::DT_BOOL}) {
      std::set<std::string> devices;
      for (const tf::KernelDef& kernel : kernels) {
        if (takes(kernel, attribute, type)) devices.insert(kernel.device_type());
      }
      if (devices.contains(tf::DEVICE_CPU) && !devices.contains(tf::DEVICE_GPU) &&
          !devices.contains(tf::DEVICE_DEFAULT))
        register_kernel(*op, attribute, type);
      if (attribute.empty()) break;
    }
  }
}

}  // namespace xlalite::stand_in
