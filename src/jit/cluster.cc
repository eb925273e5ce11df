#include "jit/cluster.h"

#include <algorithm>
#include <chrono>
#include <ranges>
#include <utility>

#include "base/checkpoint.h"
#include "base/denormals.h"
#include "base/log.h"
#include "bridge/candidates.h"
#include "bridge/variables.h"
#include "compiler/partition.h"
#include "jit/budget.h"
#include "jit/disk_cache.h"
#include "report/debug_files.h"

namespace xlalite::jit {
namespace {

using runtime::Call;
using runtime::CallInputs;
using runtime::Program;
using runtime::Value;
using runtime::Variable;
using Arguments = std::span<const ir::Argument>;

// For compilations, by one call. Each but the last may be for another thread.
constexpr int kMostWaits = 256;

// `ask` returns true if there may be a program now.
const Program* find_or_ask(const SegmentPrograms& segment, Arguments arguments, Dims& symbols, const auto& ask) {
  for (int round = 0;; ++round) {
    const Program* program = segment.find(arguments, symbols);
    if (program != nullptr || round == kMostWaits || !ask()) return program;
  }
}

class PlaceholderCall : public CallInputs {
 public:
  PlaceholderCall(const PlaceholderArguments& placeholders, const std::atomic<bool>& cancelled)
      : placeholders_(placeholders), cancelled_(cancelled) {}
  std::vector<Value> arguments(std::deque<Variable>& variables) const override {
    return placeholders_.values(variables);
  }
  bool is_cancelled() const override { return cancelled_; }

 private:
  const PlaceholderArguments& placeholders_;
  const std::atomic<bool>& cancelled_;
};

}  // namespace

Cluster::Cluster(Context& context, std::string name, graph::Graph function, flags::Flags flags,
                 std::shared_ptr<report::ClusterRecord> record)
    : context_(context),
      name_(std::move(name)),
      function_(std::move(function)),
      flags_(std::move(flags)),
      record_(std::move(record)),
      result_count_(border_of(function_, "_Retval").size()) {
  compiler::Partition partition = compiler::partition(function_);
  control_flow_ = std::move(partition.control_flow);
  for (compiler::SegmentSource& source : partition.segments) segments_.emplace_back(std::move(source));
  std::ranges::copy(bridge::written_arguments(function_), std::back_inserter(written_));
  const auto is_tensor = [&](int id) { return function_[id].outputs.at(0).kind == graph::ValueType::Kind::kTensor; };
  takes_only_tensors_ = control_flow_.is_one_segment && std::ranges::all_of(border_of(function_, "_Arg"), is_tensor);
  const bool is_asked_for = flags_.compile_on_demand || std::ranges::any_of(function_.nodes, bridge::is_marked);
  if (flags_.auto_jit.general == 1 && flags_.enable_lazy_compilation && !is_asked_for && !record_) {
    const int64_t ops = std::ranges::count_if(function_.nodes, bridge::is_counted);
    speed_check_ = std::make_unique<SpeedCheck>(ops, [this, has_lost = false](const std::string& reason) mutable {
      if (!std::exchange(has_lost, true)) ++context_.stats.clusters_returned;
      if (flags_.clustering_debug) warn(text("{} goes back to TensorFlow: {}", name_, reason));
    });
  }
}

bool Cluster::has_program_for(Arguments arguments, const CallInputs& inputs, const Environment& environment) {
  Dims symbols;
  const auto ask = [&] { return ask_for_program(segments_[0], arguments, inputs, environment); };
  return find_or_ask(segments_[0], arguments, symbols, ask) != nullptr;
}

Cluster::Ending Cluster::run(const CallInputs& inputs, const Environment& environment, std::deque<Variable>& variables,
                             std::span<Value> results) {
  const FlushDenormals flush;
  runtime::Team team(environment.pool);
  Call call{.inputs = inputs, .team = team, .weights = context_.weights};
  Ending ending = Ending::kRefused;
  call.find_program = [&](int id, Arguments own, Dims& symbols) {
    SegmentPrograms& segment = segments_[id];
    const auto ask = [&] { return !segment.takes_steps(own) && ask_for_program(segment, own, inputs, environment); };
    const Program* program = find_or_ask(segment, own, symbols, ask);
    if (program != nullptr) return program;
    call.takes_steps = segment.takes_steps(own);
    if (!call.takes_steps) ending = Ending::kNoCode;
    if (!call.takes_steps && record_) call.refuse(why_no_program(segment, own));
    return program;
  };
  if (record_) {
    call.on_run = [this](const Program& program, double seconds, const std::vector<double>& kernel_seconds) {
      record_->note_compiled_run(program.number, seconds, kernel_seconds);
    };
  }
  try {
    std::vector<Value> arguments = inputs.arguments(variables);
    if (control_flow_.run(call, arguments, results)) return Ending::kDone;
  } catch (const std::exception& error) {
    // A bad list, no memory, or a size that overflows. TensorFlow has its own words for each.
    if (call.has_committed) throw;
    call.refuse(error.what());
  }
  if (record_) record_->note_fallback(call.refusal);
  return ending;
}

void Cluster::run_dry(const CallInputs& inputs, const runtime::ThreadPool& pool) const {
  const FlushDenormals flush;
  runtime::Team team(pool);
  Call call{.inputs = inputs, .team = team, .weights = context_.weights, .is_dry = true};
  call.find_program = [&](int id, Arguments own, Dims& symbols) {
    const Program* program = segments_[id].find(own, symbols);
    call.takes_steps = program == nullptr && segments_[id].takes_steps(own);
    return program;
  };
  std::deque<Variable> variables;
  std::vector<Value> arguments = inputs.arguments(variables);
  std::vector<Value> results(result_count_);
  control_flow_.run(call, arguments, results);
}

std::string Cluster::why_no_program(const SegmentPrograms& segment, Arguments arguments) const {
  if (flags_.always_defer_compilation) return "tf_xla_always_defer_compilation is set";
  if (const std::optional<Failure> failure = segment.failure_for(arguments))
    return (failure->is_invalid_input ? "its inputs are invalid: " : "it failed to compile: ") + failure->message;
  return is_compiling_ ? "its code is not ready" : "none of its programs fits these inputs, and it gets no more";
}

void Cluster::note_time_in_tensorflow(int64_t nanoseconds) {
  if (record_) record_->note_time_in_tensorflow(1e-9 * static_cast<double>(nanoseconds));
  if (nanoseconds_in_tensorflow_->fetch_add(nanoseconds) == 0) context_.queue.reconsider();
}

// Returns true after it has waited for a compilation, which may have been for another thread's arguments.
bool Cluster::ask_for_program(SegmentPrograms& segment, Arguments arguments, const CallInputs& inputs,
                              const Environment& environment) {
  if (flags_.always_defer_compilation) return false;
  const bool is_lazy = flags_.enable_lazy_compilation && !environment.is_deterministic;
  if (is_lazy) segment.note_miss(arguments);
  std::unique_lock lock(mutex_);
  if (!is_compiling_) {
    if (Dims symbols; segment.find(arguments, symbols) != nullptr) return true;
    if (const std::optional<Failure> failure = segment.failure_for(arguments);
        failure && !failure->is_invalid_input && !is_lazy && !segment.takes_steps(arguments) && !record_ &&
        !std::exchange(has_warned_, true))
      warn(text("{} stays with TensorFlow, since it cannot be compiled: {}", name_, failure->message));
    if (!segment.may_compile(arguments)) return false;

    std::optional<PlaceholderArguments> placeholders;
    if (!control_flow_.is_one_segment && is_lazy) {
      std::deque<Variable> variables;
      placeholders.emplace(inputs.arguments(variables));
    }
    const auto run = [self = weak_from_this(), &segment, examples = examples_of(arguments), placeholders,
                      environment](const std::atomic<bool>& cancelled) {
      const std::shared_ptr<Cluster> cluster = self.lock();
      if (!cluster) return;
      const size_t before = segment.all().size();
      cluster->compile(segment, examples, environment, cancelled);
      const bool is_complete = segment.is_whole_cluster() && segment.all().size() > before;
      if (placeholders && !is_complete) cluster->precompile(*placeholders, environment, cancelled);
      const std::scoped_lock own_lock(cluster->mutex_);
      cluster->is_compiling_ = false;
    };
    // The first call keeps the cores to itself, unless it waits for the code.
    const auto urgency = [spent = nanoseconds_in_tensorflow_, is_lazy] { return is_lazy ? spent->load() : INT64_MAX; };
    // The job cannot end before this is set, since it needs the lock.
    is_compiling_ = context_.queue.add({urgency, run});
    if (!is_compiling_) return false;
  }
  lock.unlock();
  if (is_lazy) return false;
  return context_.queue.wait_until([&] { return !is_compiling_; });
}

void Cluster::compile(SegmentPrograms& segment, const std::vector<ir::Example>& examples,
                      const Environment& environment, const std::atomic<bool>& cancelled) {
  const auto start = std::chrono::steady_clock::now();
  const auto spent = [&] { return std::chrono::steady_clock::now() - start; };
  const auto on_ready = [&](Program& program) {
    program.number = program_count_++;
    if (record_)
      record_->note_program(program.executable.layout.descriptions, std::chrono::duration<double>(spent()).count());
    if (flags_.perf_map) name_for_perf(program.executable);
    count(segment, program.is_from_disk);
  };
  const bool folds = !flags_.disable_constant_folding && !flags_.noresolve_compile_time_constants;
  const Budget budget(flags_.max_compile_seconds, flags_.max_compile_megabytes);
  const auto look = [&] {
    if (cancelled) throw Stopped("the process is exiting");
    budget.check();
  };
  const compiler::Options options{.backend = environment.backend,
                                  .folds_constants = folds,
                                  .must_gain = speed_check_ != nullptr,
                                  .on_stage = flags_.clustering_debug ? report::stage_writer(name_) : nullptr};
  const std::optional<DiskCache> cache = DiskCache::open(flags_);
  segment.compile(examples, {options, on_ready, look, cache ? &*cache : nullptr, environment.is_deterministic});
  context_.stats.compile_nanoseconds += std::chrono::nanoseconds(spent()).count();
}

// The segments of a cluster count as one. So a new program counts only if no other segment is ahead of its own.
void Cluster::count(const SegmentPrograms& segment, bool is_from_disk) const {
  const auto programs_in = [&](const SegmentPrograms& one) {
    return std::ranges::count(one.all(), is_from_disk, &Program::is_from_disk);
  };
  if (programs_in(segment) == std::ranges::max(segments_ | std::views::transform(programs_in)))
    ++(is_from_disk ? context_.stats.disk_hits : context_.stats.compiles);
}

void Cluster::name_for_perf(const runtime::Executable& executable) const {
  for (size_t kernel = 0; const auto& code : executable.codes) {
    report::name_for_perf(code->memory, text("{} {}", name_, executable.layout.descriptions[kernel++]));
    for (const auto& [name, callee] : code->callees) report::name_for_perf(callee->memory, name);
  }
}

// A real call stops at the first segment that lacks a program. This one compiles each that it meets.
void Cluster::precompile(const PlaceholderArguments& placeholders, const Environment& environment,
                         const std::atomic<bool>& cancelled) noexcept {
  try {
    std::deque<Variable> variables;
    const PlaceholderCall inputs(placeholders, cancelled);
    std::vector<Value> arguments = inputs.arguments(variables);
    std::vector<Value> results(result_count_);
    const FlushDenormals flush;
    const runtime::ThreadPool pool;
    runtime::Team team(pool);
    Call call{.inputs = inputs,
              .team = team,
              .weights = context_.weights,
              .is_precompiling = true,
              .most_bytes = placeholders.most_bytes_of_a_run()};
    call.find_program = [&](int id, Arguments own, Dims& symbols) {
      SegmentPrograms& segment = segments_[id];
      const Program* program = find_or_ask(segment, own, symbols, [&] {
        // Zeros may give sizes that no real call has, so the last program is left to one.
        if (cancelled || segment.all().size() + 1 >= SegmentPrograms::kMostPrograms || !segment.may_compile(own))
          return false;
        compile(segment, examples_of(own), environment, cancelled);
        return true;
      });
      call.takes_steps = program == nullptr && segment.takes_steps(own);
      return program;
    };
    control_flow_.run(call, arguments, results);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): real calls then find the other segments.
  }
}

}  // namespace xlalite::jit
