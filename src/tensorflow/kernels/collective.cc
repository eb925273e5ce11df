#include "tensorflow/kernels/collective.h"

#include "tensorflow/core/framework/collective.h"
#include "tensorflow/core/framework/device.h"
#include "tensorflow/core/util/device_name_utils.h"

namespace xlalite::plugin {
namespace {

struct GroupFailed : std::exception {};

CollectiveGroup group_of(const tf::CollGroupParams& formed) {
  CollectiveGroup group{.members = {}, .communicator_key = formed.runtime_details.communicator_key};
  for (const tf::CollGroupMember& member : formed.members) {
    CollectiveGroup::Member& own = group.members.emplace_back(member.device.name());
    own.is_gpu = graph::is_gpu(own.device);
    tf::DeviceNameUtils::ParsedName parts;
    if (member.is_local && tf::DeviceNameUtils::ParseFullName(own.device, &parts)) own.local_ordinal = parts.id;
    if (member.device.xla_global_id() != -1) own.global_id = member.device.xla_global_id();
  }
  return group;
}

class StepExecutor : public GroupExecutor {
 public:
  explicit StepExecutor(tf::OpKernelContext* context) : context_(context) {}

  std::future<CollectiveGroup> complete(GroupName name) override {
    request_->device = context_->device()->attributes();
    request_->group.group_key = name.key;
    request_->group.group_size = name.size;
    request_->group.device_type = tf::DeviceType(request_->device.device_type());
    std::future<CollectiveGroup> answer = request_->answer.get_future();
    context_->collective_executor()->CompleteGroupAsync(
        request_->device, &request_->group, &request_->cancellation, [request = request_](const absl::Status& status) {
          if (request->is_answered.exchange(true)) return;
          if (status.ok()) return request->answer.set_value(group_of(request->group));
          request->answer.set_exception(std::make_exception_ptr(GroupFailed()));
        });
    return answer;
  }

  void cancel() { request_->cancellation.StartCancel(); }

 private:
  // The step's own cancellation manager may be gone when the callback comes.
  struct Request {
    tf::DeviceAttributes device;
    tf::CollGroupParams group;
    tf::CancellationManager cancellation;
    std::promise<CollectiveGroup> answer;
    std::atomic<bool> is_answered = false;
  };

  tf::OpKernelContext* context_;
  std::shared_ptr<Request> request_ = std::make_shared<Request>();
};

absl::StatusCode code_for(AssignmentError::Cause cause) {
  constexpr absl::StatusCode kCodes[] = {absl::StatusCode::kFailedPrecondition, absl::StatusCode::kInternal,
                                         absl::StatusCode::kCancelled, absl::StatusCode::kDeadlineExceeded};
  return kCodes[static_cast<int>(cause)];
}

// Nothing for operands that the kernel will reject.
std::optional<GroupName> group_in(const std::vector<tf::Tensor>& operands) {
  const tf::Tensor& size = operands.at(1);
  const tf::Tensor& key = operands.at(2);
  if (size.dims() != 0 || key.dims() != 0 || size.scalar<int32_t>()() <= 0) return std::nullopt;
  return GroupName{key.scalar<int32_t>()(), size.scalar<int32_t>()()};
}

}  // namespace

Collective::Collective(tf::OpKernelConstruction* context, const std::string& serialized_node, double most_seconds)
    : most_seconds_(most_seconds) {
  tf::NodeDef node;
  ensure(node.ParseFromString(serialized_node), "a collective cannot be read");
  if (const float own = (*node.mutable_attr())["timeout_seconds"].f(); own > 0)
    most_seconds_ = std::min<double>(most_seconds_, own);
  absl::Status status;
  kernel_ = tf::CreateOpKernel(context->device_type(), context->device(), context->device()->GetAllocator({}), node,
                               context->graph_def_version(), &status);
  throw_if_failed(status);
  ensure(kernel_->AsAsync() != nullptr, "a collective's kernel blocks");
}

void Collective::run(tf::OpKernelContext* context, std::vector<tf::Tensor> operands, Done done) {
  const std::optional<GroupName> group = group_in(operands);
  std::unique_lock lock(mutex_);
  const bool needs_assignment = group && !assigned_.contains(*group);
  lock.unlock();
  if (!needs_assignment) return launch(context, std::move(operands), std::move(done));
  auto assign_and_launch = [this, context, group = *group, operands = std::move(operands),
                            done = std::move(done)]() mutable {
    if (const absl::Status status = assign_devices(context, group); !status.ok()) return done(status, {});
    launch(context, std::move(operands), std::move(done));
  };
  if (context->collective_executor() == nullptr) return assign_and_launch();
  context->collective_executor()->RunClosure(std::move(assign_and_launch));
}

absl::Status Collective::assign_devices(tf::OpKernelContext* context, GroupName group) {
  using Cause = AssignmentError::Cause;
  StepExecutor executor(context);
  tf::CancellationManager* step = context->cancellation_manager();
  try {
    plugin::assign_devices(context->collective_executor() == nullptr ? nullptr : &executor, group, most_seconds_,
                           [&] { return step != nullptr && step->IsCancelled(); });
    const std::scoped_lock lock(mutex_);
    assigned_.insert(group);
  } catch (const AssignmentError& error) {
    const absl::Status status(code_for(error.cause), text("xlalite: {}: {}", kernel_->name(), error.what()));
    if (error.cause == Cause::kCancelled) executor.cancel();
    // As after a time-out of TensorFlow's own, so that nothing else waits for this worker.
    if (error.cause == Cause::kTimeOut) context->collective_executor()->StartAbort(status);
    return status;
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the kernel meets the same fault, and words it.
  }
  return absl::OkStatus();
}

void Collective::launch(tf::OpKernelContext* context, std::vector<tf::Tensor> operands, Done done) const {
  struct Launch {
    tf::OpKernelContext::Params params;
    std::vector<tf::Tensor> operands;
    std::vector<tf::TensorValue> inputs = {};
    std::vector<tf::AllocatorAttributes> places = {};
    std::optional<tf::OpKernelContext> context = std::nullopt;
  };
  const auto own = std::make_shared<Launch>(*context->params(), std::move(operands));
  for (tf::Tensor& operand : own->operands) own->inputs.emplace_back(&operand);
  own->places.resize(own->inputs.size());
  own->params.eigen_gpu_device = nullptr;  // Each set of parameters deletes its own.
  own->params.op_kernel = kernel_.get();
  own->params.inputs = own->inputs;
  own->params.input_alloc_attrs = own->places;
  own->params.output_attr_array = own->places.data();
  own->params.forward_from_array = nullptr;
  own->params.outputs_required_array = nullptr;
  tf::OpKernelContext& inner = own->context.emplace(&own->params);
  kernel_->AsAsync()->ComputeAsync(&inner, [own, &inner, done = std::move(done)] {
    done(inner.status(), inner.status().ok() ? std::vector{*inner.mutable_output(0)} : std::vector<tf::Tensor>());
  });
}

}  // namespace xlalite::plugin
