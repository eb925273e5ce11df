#include "tensorflow/kernels/host_calls.h"

#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/graph/node_builder.h"
#include "tensorflow/core/util/util.h"
#include "tensorflow/host_candidates.h"
#include "tensorflow/kernels/fallback_graph.h"
#include "tsl/profiler/lib/traceme.h"

namespace xlalite::plugin {
namespace {

// A product or an op with rare values as TensorFlow would run it, which may be with an op of oneDNN's. That may have a
// workspace as a further result. Any other node stays as it is.
std::shared_ptr<const tf::NodeProperties> as_it_runs(const Origins::HostNode& host,
                                                     tf::FunctionLibraryRuntime& runtime) {
  const tf::Node& node = *host.node;
  if (!tf::IsMKLEnabled() || !(is_heavy(node) || host.meets_rare_values)) return node.properties();
  auto graph = std::make_unique<tf::Graph>(tf::OpRegistry::Global());
  tf::Node* copy = graph->CopyNode(&node);
  for (int input = 0; input < node.num_inputs(); ++input) {
    tf::Node* operand = nullptr;
    tf::NodeBuilder builder(text("{}/operand{}", node.name(), input), "Placeholder");
    if (!builder.Attr("dtype", node.input_type(input)).Finalize(graph.get(), &operand).ok()) return node.properties();
    graph->AddEdge(operand, 0, copy, input);
  }
  tf::FunctionLibraryDefinition library(tf::OpRegistry::Global());
  if (!prepare_to_run(graph, library, runtime).ok()) return node.properties();
  for (const tf::Node* other : graph->op_nodes()) {
    if (other->name() == node.name() && other->input_types() == node.input_types() &&
        other->num_outputs() >= node.num_outputs())
      return other->properties();
  }
  return node.properties();
}

}  // namespace

absl::StatusOr<tf::OpKernel*> HostKernels::kernel(int id, tf::OpKernelContext* context) {
  Entry& entry = kernels_.at(id);
  std::call_once(entry.is_made, [&] {
    tf::OpKernel* made = nullptr;
    entry.status =
        tf::CreateOpKernel(tf::DEVICE_CPU, context->device(), context->device()->GetAllocator({}),
                           context->function_library(), context->resource_manager(),
                           as_it_runs(node(id), *context->function_library()), origins_->graph_version, &made);
    entry.kernel.reset(made);
  });
  if (!entry.status.ok()) return entry.status;
  return entry.kernel.get();
}

HostCalls::HostCalls(HostKernels& kernels, tf::OpKernelContext* context) : kernels_(kernels), context_(context) {
  parameters_.step_id = context->step_id();
  parameters_.deadline = context->deadline();
  parameters_.device = context->device();
  parameters_.resource_manager = context->resource_manager();
  parameters_.step_container = context->step_container();
  parameters_.rendezvous = context->rendezvous();
  parameters_.session_config = context->session_config();
  parameters_.session_metadata = context->session_metadata();
  parameters_.cancellation_manager = context->cancellation_manager();
  parameters_.frame_iter = context->frame_iter();
  parameters_.function_library = context->function_library();
  parameters_.runner = context->runner();
  parameters_.run_all_kernels_inline = context->run_all_kernels_inline();
  parameters_.slice_reader_cache = context->slice_reader_cache();
}

absl::Status HostCalls::run(int id, Tensors& operands, Tensors& results) {
  if (kernels_.node(id).kind != ops::HostKernel::kEffects) return compute(id, operands, results);
  Journal& journal = journals_[id];
  if (journal.used == journal.outcomes.size()) {
    Outcome& outcome = journal.outcomes.emplace_back();
    outcome.status = compute(id, operands, outcome.results);
  }
  const Outcome& outcome = journal.outcomes[journal.used++];
  results = outcome.results;
  return outcome.status;
}

void HostCalls::commit() {
  for (auto& [id, journal] : journals_) {
    if (journal.used == journal.outcomes.size()) {
      journal.outcomes.clear();
      journal.used = 0;
    }
    journal.committed = journal.used;
  }
}

void HostCalls::rewind() {
  for (auto& [id, journal] : journals_) journal.used = journal.committed;
}

absl::Status HostCalls::compute(int id, Tensors& operands, Tensors& results) {
  const tf::Node& node = *kernels_.node(id).node;
  const absl::StatusOr<tf::OpKernel*> kernel = kernels_.kernel(id, context_);
  if (!kernel.ok()) return tf::AttachDef(kernel.status(), node.def());
  const tsl::profiler::TraceMe event([&] { return text("{}:{}", kernels_.node(id).path, node.type_string()); });
  absl::InlinedVector<tf::TensorValue, 4> inputs;
  for (tf::Tensor& operand : operands) inputs.emplace_back(&operand);
  attributes_.resize(
      std::max<size_t>({attributes_.size(), inputs.size(), static_cast<size_t>((*kernel)->num_outputs())}));
  parameters_.op_kernel = *kernel;
  parameters_.inputs = inputs;
  parameters_.input_alloc_attrs = absl::MakeSpan(attributes_).first(inputs.size());
  parameters_.output_attr_array = attributes_.data();
  tf::OpKernelContext own(&parameters_, (*kernel)->num_outputs());
  (*kernel)->Compute(&own);
  if (!own.status().ok()) return tf::AttachDef(own.status(), node.def());
  for (int output = 0; output < node.num_outputs(); ++output) {
    tf::Tensor* result = own.mutable_output(output);  // A kernel may leave out what its attributes do not ask for.
    results.push_back(result == nullptr ? tf::Tensor(node.output_type(output)) : std::move(*result));
  }
  return absl::OkStatus();
}

}  // namespace xlalite::plugin
