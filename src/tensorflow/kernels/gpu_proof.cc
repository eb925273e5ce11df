#include "tensorflow/kernels/gpu_proof.h"

#include <random>

#include "base/checkpoint.h"
#include "base/log.h"
#include "bridge/variables.h"
#include "report/difference.h"
#include "tensorflow/kernels/private_variable.h"
#include "tensorflow/process.h"

namespace xlalite::plugin {
namespace {

// The results of a run, and then the new value of each variable that it writes.
using Outcome = std::vector<tf::Tensor>;

runtime::Value on_cpu(const tf::Tensor& tensor, bool is_on_gpu, const runtime::cuda::Stream& stream) {
  const auto sizes = tensor.shape().dim_sizes();
  runtime::Value value = runtime::Value::allocated(dtype_of(tensor.dtype()), {sizes.begin(), sizes.end()});
  if (is_on_gpu) stream.download({value.data, value.bytes()}, tensor.data());
  if (!is_on_gpu) std::copy_n(static_cast<const char*>(tensor.data()), value.bytes(), value.data);
  return value;
}

// A call's inputs as they are now, whatever other threads do to its variables.
class FrozenInputs {
 public:
  FrozenInputs(tf::OpKernelContext* context, const Inputs& inputs) : context_(context) {
    std::map<const tf::Var*, size_t> places;
    for (const tf::Tensor* input : inputs) {
      tf::core::RefCountPtr<tf::Var> variable;
      if (input->dtype() == tf::DT_RESOURCE)
        throw_if_failed(tf::LookupResource(context, input->flat<tf::ResourceHandle>()(0), &variable));
      const size_t place = values_.size();
      variables_.push_back(variable ? std::optional(places.try_emplace(variable.get(), place).first->second)
                                    : std::nullopt);
      values_.push_back(!variable ? *input : (variables_.back() == place ? value_of(*variable) : tf::Tensor()));
    }
  }

  Outcome outcome_of(const ProofRun& run, std::span<const int> written) const {
    std::vector<tf::Tensor> tensors = values_;
    Inputs inputs;
    for (size_t input = 0; input < tensors.size(); ++input) {
      if (variables_[input] == input)
        tensors[input] = private_variable(*context_, values_[input], /*is_copied_on_read=*/false);
      inputs.push_back(&tensors[variables_[input].value_or(input)]);
    }
    Outcome outcome = run(inputs);
    for (const int input : written) outcome.push_back(*variable_of(*inputs[input]).tensor());
    return outcome;
  }

  const tf::Tensor& variable(int input) const { return values_[variables_[input].value()]; }

  // These three wait for the stream.
  bool shows_nothing(const runtime::Gpu& gpu) const {
    return std::ranges::any_of(values_, [&](const tf::Tensor& tensor) {
      return holds_floats(tensor) && report::shows_nothing(on_cpu(tensor, /*is_on_gpu=*/true, gpu.stream));
    });
  }

  // With made-up numbers in each input that shows nothing. They are positive, so that a root of one is a number.
  FrozenInputs filled() const {
    std::minstd_rand random;  // NOLINT(cert-msc32-c, cert-msc51-cpp): each process must give the same verdict.
    std::uniform_real_distribution<double> made_up(0.25, 1);
    return with_floats(report::shows_nothing, [&](DType, double) { return made_up(random); });
  }

  // Each float is off by a random share, which is above what a sum in another order changes.
  FrozenInputs nudged(unsigned seed, double sign) const {
    std::minstd_rand random(seed);
    std::uniform_real_distribution<double> share(-1, 1);
    return with_floats([](const runtime::Value&) { return true; },
                       [&](DType type, double number) {
                         const double epsilons =
                             size_of(type) == 2 ? 1.5 : 64;  // Sums of the narrow types are made in float32.
                         return number * (1 + sign * epsilons * report::epsilon_of(type) * share(random));
                       });
  }

 private:
  static bool holds_floats(const tf::Tensor& tensor) {
    return is_float(dtype_of(tensor.dtype())) && tensor.NumElements() > 0;
  }

  FrozenInputs with_floats(const std::function<bool(const runtime::Value&)>& is_changed,
                           const std::function<double(DType, double)>& change) const {
    FrozenInputs other = *this;
    for (tf::Tensor& tensor : other.values_) {
      if (!holds_floats(tensor)) continue;
      const runtime::Value value = on_cpu(tensor, /*is_on_gpu=*/true, gpu_of(context_).value().stream);
      if (!is_changed(value)) continue;
      Literal numbers(value.type, {tensor.NumElements()}, value.data);
      for (int64_t at = 0; at < numbers.size(); ++at)
        numbers.set(at, Scalar::from_double(value.type, change(value.type, numbers.at(at).as_double())));
      tensor =
          copy_of(context_, tensor.dtype(), tensor.shape(), numbers.data(), /*is_on_gpu=*/false, /*goes_to_gpu=*/true);
    }
    return other;
  }

  tf::Tensor value_of(tf::Var& variable) const {
    const tf::mutex_lock lock(*variable.mu());
    const tf::Tensor& value = *variable.tensor();
    if (!variable.copy_on_read_mode) return value;
    return copy_of(context_, value.dtype(), value.shape(), static_cast<const char*>(value.data()), /*is_on_gpu=*/true,
                   /*goes_to_gpu=*/true);
  }

  tf::OpKernelContext* context_;
  std::vector<std::optional<size_t>> variables_;  // For a handle, the first input that is its variable.
  std::vector<tf::Tensor> values_;                // That input has the variable's value.
};

// Both runs keep a copy of each variable that they write, which must not take what the model needs at its peak.
bool has_room_for_proof(tf::OpKernelContext* context, const FrozenInputs& inputs, std::span<const int> written) {
  int64_t bytes = 0;
  for (const int input : written) bytes += 3 * static_cast<int64_t>(inputs.variable(input).TotalBytes());
  const std::optional<tf::AllocatorStats> stats = context->device()->GetAllocator({})->GetStats();
  return !stats || stats->peak_bytes_in_use + bytes <= stats->bytes_limit.value_or(INT64_MAX);
}

void reject(jit::Cluster& cluster, std::string_view problem) {
  if (!cluster.proofs().note_failure()) return;
  warn(text(
      "TensorFlow keeps {}, since its code for the GPU has failed its first test: {}. None of that code's results was "
      "used. Please report this with the GPU's name and the output of xlalite.verify on your function (docs/gpu.md).",
      cluster.name(), problem));
}

// TensorFlow's kernels for GPUs write nothing to these, or what only cuDNN can read.
bool is_left_unset(const graph::Graph& function, const graph::Node& result) {
  constexpr int kReserveOfCudnn = 5;
  const auto [id, output] = bridge::origin_of(function, result.inputs.at(0));
  const graph::Node& node = function[id];
  if (node.op == "Empty") return !node.attribute<bool>("init", false);
  const bool is_batch_norm =
      node.op.find("FusedBatchNorm") != std::string::npos && node.op.find("Grad") == std::string::npos;
  return is_batch_norm && output >= (node.attribute<bool>("is_training") ? kReserveOfCudnn : 1);
}

// Both outcomes of one call. Its functions wait for the stream.
class Evidence {
 public:
  Evidence(tf::OpKernelContext* context, const jit::Cluster& cluster, const FrozenInputs& inputs, Outcome ours,
           Outcome theirs)
      : gpu_(gpu_of(context).value()), ours_(std::move(ours)), theirs_(std::move(theirs)) {
    const graph::Graph& function = cluster.function();
    std::vector<int> borders = border_of(function, "_Retval");
    const int results = static_cast<int>(borders.size());
    const std::vector<int> arguments = border_of(function, "_Arg");
    for (const int input : cluster.written()) borders.push_back(arguments.at(input));
    for (int at = 0; at < std::ssize(borders); ++at) {
      const graph::Node& border = function[borders[at]];
      if (dtype_of(theirs_.at(at).dtype()) == DType::kOpaque || (at < results && is_left_unset(function, border)))
        continue;
      const bool is_on_gpu = at >= results || context->output_memory_type(at) == tf::DEVICE_MEMORY;
      parts_.push_back({at, border.attribute<std::string>("tensor"), is_on_gpu});
      if (at >= results) parts_.back().before = inputs.variable(cluster.written()[at - results]);
    }
  }

  // Empty if there is none. It forgets the tensors that agree.
  std::string first_difference() {
    std::string first;
    std::erase_if(parts_, [&](const Part& part) {
      const runtime::Value before =
          part.before ? on_cpu(*part.before, /*is_on_gpu=*/true, gpu_.stream) : runtime::Value();
      const std::string found =
          report::difference(part.in(ours_, gpu_), part.in(theirs_, gpu_), part.slack, part.before ? &before : nullptr);
      if (first.empty() && !found.empty()) first = text("in {}, {}", part.name, found);
      return found.empty();
    });
    return first;
  }

  void allow_for(const Outcome& nudged) {
    for (Part& part : parts_) part.slack.allow_for(part.in(theirs_, gpu_), part.in(nudged, gpu_));
  }

 private:
  struct Part {
    runtime::Value in(const Outcome& outcome, const runtime::Gpu& gpu) const {
      return on_cpu(outcome.at(place), is_on_gpu, gpu.stream);
    }

    int place;
    std::string name;
    bool is_on_gpu;
    std::optional<tf::Tensor> before = std::nullopt;  // Of a variable.
    report::Slack slack = {};
  };

  runtime::Gpu gpu_;
  Outcome ours_;
  Outcome theirs_;
  std::vector<Part> parts_;
};

// A proof holds its inputs and both outcomes until it is judged, so only one at a time may wait for that. Null if
// another does.
std::shared_ptr<void> take_the_waiting_place() {
  static std::atomic<bool> is_taken = false;
  if (is_taken.exchange(true)) return nullptr;
  return {&is_taken, [](void* /*flag*/) { is_taken = false; }};
}

void judge_in_background(const std::shared_ptr<jit::Cluster>& cluster, int program, FrozenInputs inputs,
                         Evidence evidence, const runtime::Gpu& gpu, std::shared_ptr<void> place) {
  jit::CompileQueue& queue = process().context.queue;
  auto judge = [&queue, cluster, program, inputs = std::move(inputs), evidence = std::move(evidence), gpu,
                place = std::move(place)](const std::atomic<bool>& cancelled) mutable {
    try {
      const runtime::cuda::InContext current(gpu.target.context);
      const bool is_proven = !cancelled && evidence.first_difference().empty() && !inputs.shows_nothing(gpu);
      is_proven ? cluster->proofs().note_success(program) : cluster->proofs().doubt(program);
    } catch (const std::exception& error) {
      reject(*cluster, error.what());
    }
    queue.stay_if_left_behind();
    place.reset();
  };
  queue.add({[] { return INT64_MAX; }, std::move(judge)});
}

}  // namespace

void prove_on_gpu(tf::OpKernelContext* context, const Inputs& inputs, const std::shared_ptr<jit::Cluster>& cluster,
                  int program, const ProofRun& ours, const ProofRun& theirs, bool waits) try {
  constexpr unsigned kMostNudges = 8;
  const bool is_judged_here = waits || cluster->proofs().is_doubted(program);
  std::shared_ptr<void> place = is_judged_here ? nullptr : take_the_waiting_place();
  if (!is_judged_here && !place) return cluster->proofs().release(program);
  FrozenInputs frozen(context, inputs);
  const std::span<const int> written = cluster->written();
  if (!has_room_for_proof(context, frozen, written)) throw std::bad_alloc();
  if (is_judged_here) frozen = frozen.filled();
  Outcome expected = frozen.outcome_of(theirs, written);
  Evidence evidence(context, *cluster, frozen, frozen.outcome_of(ours, written), std::move(expected));
  if (!is_judged_here)
    return judge_in_background(cluster, program, std::move(frozen), std::move(evidence), gpu_of(context).value(),
                               std::move(place));
  std::string difference = evidence.first_difference();
  for (unsigned nudge = 0; nudge < kMostNudges && !difference.empty(); ++nudge) {
    evidence.allow_for(frozen.nudged(1 + nudge / 2, nudge % 2 == 0 ? 1 : -1).outcome_of(theirs, written));
    difference = evidence.first_difference();
  }
  difference.empty() ? cluster->proofs().note_success(program) : reject(*cluster, difference);
} catch (const Stopped&) {
  cluster->proofs().release(program);
} catch (const std::bad_alloc&) {
  warn_once("TensorFlow keeps a cluster on the GPU, which has too little free memory to test the cluster's code");
} catch (const std::exception& error) {
  reject(*cluster, error.what());
}

}  // namespace xlalite::plugin
