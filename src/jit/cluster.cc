#include "jit/cluster.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "base/checkpoint.h"
#include "base/denormals.h"
#include "base/log.h"
#include "base/phases.h"
#include "base/threads.h"
#include "bridge/candidates.h"
#include "bridge/variables.h"
#include "compiler/partition.h"
#include "jit/budget.h"
#include "jit/pace.h"
#include "ops/core/table.h"
#include "report/debug_files.h"
#include "report/describe.h"

namespace xlalite::jit {
namespace {

using runtime::Call;
using runtime::CallInputs;
using runtime::CompiledProgram;
using runtime::Value;
using runtime::Variable;
using Arguments = std::span<const ir::Argument>;

// For compilations, by one call. Each but the last may be for another thread.
constexpr int kMostWaits = 256;

}  // namespace

// The programs as one call sees them. It remembers what it missed, and so what else it will need.
class Cluster::CallPrograms : public runtime::ProgramSource {
 public:
  // With no environment it asks for nothing.
  CallPrograms(Cluster& cluster, const Environment* environment) : cluster_(cluster), environment_(environment) {}
  CallPrograms(const CallPrograms&) = delete;
  CallPrograms& operator=(const CallPrograms&) = delete;
  ~CallPrograms() override {
    for (const int id : hurried_) cluster_.backlog_.add_long_runs(id, -1);
  }

  // Rare values tend to stay, as a NaN in a weight does. So the next runs do not try the usual program first.
  const CompiledProgram* find(int id, Arguments arguments, Dims& symbols) override {
    RareValues& rare = cluster_.rare_values_[id];
    if (rare.runs_left.load(std::memory_order_relaxed) > 0 && environment_ != nullptr &&
        !environment_->is_deterministic) {
      --rare.runs_left;
      if (const CompiledProgram* program = cluster_.segments_[rare.segment].find(arguments, symbols)) {
        has_met_rare_values = true;
        return program;
      }
    }
    return find_or_ask_for(id, arguments, symbols);
  }

  const CompiledProgram* find_for_rare_values(int id, Arguments arguments, Dims& symbols) override {
    constexpr int kRunsThatFollow = 15;
    RareValues& rare = cluster_.rare_values_[id];
    if (rare.segment < 0) return nullptr;
    has_met_rare_values = true;
    rare.runs_left = kRunsThatFollow;
    return find_or_ask_for(rare.segment, arguments, symbols);
  }

  int count(int id) const override {
    const SegmentPrograms& segment = cluster_.segments_[id];
    return segment.is_hopeless() ? kNever : static_cast<int>(segment.all().size());
  }

  void hurry(int id, bool can_enter) override {
    if (environment_ == nullptr || !hurried_.insert(id).second) return;
    cluster_.backlog_.add_long_runs(id, 1);
    cluster_.note_urgency(1);
    const std::scoped_lock lock(cluster_.mutex_);
    if (!can_enter) cluster_.backlog_.need_parts_of(id);
    cluster_.start_compiling(*environment_);
  }

  // TensorFlow most likely raises an error next, which no program of a part would spare it.
  void note_failure(int id, std::string_view reason) override {
    if (refusal.empty()) refusal = reason;
    if (id >= 0 && cluster_.segments_[id].source().has_control_flow) awaited_.insert(*failed_.insert(id).first);
  }

  bool is_contended() const override {
    const Clock::Time until = cluster_.contended_until_.load(std::memory_order_relaxed);
    return until != Clock::Time() && Clock::now() < until;
  }

  // It did not, so later calls may need those programs.
  void note_success() {
    if (failed_.empty()) return;
    const std::scoped_lock lock(cluster_.mutex_);
    for (const int id : failed_) cluster_.backlog_.need_parts_of(id);
    cluster_.start_compiling(*environment_);
  }

  bool lacked_code = false;
  bool has_met_rare_values = false;
  std::optional<int> unproven;
  std::string refusal;

 private:
  const CompiledProgram* find_or_ask_for(int id, Arguments arguments, Dims& symbols) {
    const SegmentPrograms& segment = cluster_.segments_[id];
    for (int round = 0; !cluster_.proofs_.has_failed(); ++round) {
      const CompiledProgram* program = segment.find(arguments, symbols);
      if (program != nullptr && lacks_proof(*program)) {
        unproven = program->number;
        break;
      }
      if (program != nullptr && !awaited_.empty()) awaited_.erase(id);
      if (program != nullptr || environment_ == nullptr) return program;
      if (round == kMostWaits || !cluster_.ask_for_program(id, arguments, *environment_, is_needed(id))) break;
    }
    const bool has_parts = segment.source().has_control_flow;
    if (has_parts && !segment.may_compile(arguments)) {
      awaited_.erase(id);
      return nullptr;
    }
    if (has_parts) awaited_.insert(id);
    lacked_code = true;
    if (cluster_.record_ && refusal.empty()) refusal = cluster_.why_no_program(segment, arguments);
    return nullptr;
  }

  bool lacks_proof(const CompiledProgram& program) const {
    return environment_ != nullptr && environment_->needs_proofs && !cluster_.proofs_.is_proven(program.number);
  }

  bool is_needed(int id) const {
    while (id >= 0 && !awaited_.contains(cluster_.segments_[id].source().parent))
      id = cluster_.segments_[id].source().parent;
    return id < 0;
  }

  Cluster& cluster_;
  const Environment* environment_;
  std::set<int> awaited_;  // Their parts run only for want of their own program.
  std::set<int> failed_;
  std::set<int> hurried_;
};

Cluster::Cluster(Context& context, std::string name, graph::Graph function, flags::Flags flags,
                 std::shared_ptr<report::ClusterRecord> record, std::shared_ptr<const ops::HostShapes> origins)
    : context_(context),
      name_(std::move(name)),
      function_(std::move(function)),
      flags_(std::move(flags)),
      record_(std::move(record)),
      origins_(std::move(origins)),
      result_count_(border_of(function_, "_Retval").size()) {
  compiler::Partition partition = compiler::partition(function_);
  control_flow_ = std::move(partition.control_flow);
  single_ops_ = std::move(partition.single_ops);
  for (compiler::SegmentSource& source : partition.segments)
    backlog_.add_segment(segments_.emplace_back(std::move(source)).source().parent);
  add_segments_for_rare_values();
  std::ranges::copy(bridge::written_arguments(function_), std::back_inserter(written_));
  std::ranges::copy(bridge::sparsely_used_arguments(function_, bridge::Certainty::kAlways),
                    std::back_inserter(sparsely_used_));
  const auto is_tensor = [&](int id) { return function_[id].outputs.at(0).kind == graph::ValueType::Kind::kTensor; };
  takes_only_tensors_ = control_flow_.is_one_segment && std::ranges::all_of(border_of(function_, "_Arg"), is_tensor);
  // The check runs a call twice, and once with other kernels.
  const auto forbids_check = [](const graph::Node& node) {
    return bridge::is_marked(node) || ops::has_host_effects(node);
  };
  if (bridge::must_gain(flags_, flags_.auto_jit.general) && !record_ &&
      std::ranges::none_of(function_.nodes, forbids_check))
    speed_check_ = std::make_unique<SpeedCheck>(std::ranges::count_if(function_.nodes, bridge::is_counted),
                                                std::bind_front(&Cluster::note_loss, this));
}

// A program with loops or branches has none. If it fails, the call goes on in steps, whose segments have.
void Cluster::add_segments_for_rare_values() {
  const auto may_call_kernel = [](const graph::Node& node) {
    return node.attributes.contains(ops::kHostId) && ops::meets_rare_values(node);
  };
  for (size_t id = 0, count = segments_.size(); id < count; ++id) {
    RareValues& rare = rare_values_.emplace_back();
    const compiler::SegmentSource& usual = segments_[id].source();
    if (usual.has_control_flow || !bridge::allows_host_calls(flags_) ||
        std::ranges::none_of(usual.function.nodes, may_call_kernel))
      continue;
    compiler::SegmentSource source = usual;
    source.is_for_rare_values = true;
    rare.segment = static_cast<int>(segments_.size());
    backlog_.add_segment(segments_.emplace_back(std::move(source)).source().parent);
  }
}

// With fixed shapes and no loops, each call that any graph will make of this function does the work that was timed.
void Cluster::note_loss(const std::string& reason) {
  if (!std::exchange(has_lost_, true)) ++context_.stats.clusters_returned;
  if (flags_.clustering_debug) warn(text("{} goes back to TensorFlow: {}", name_, reason));
  const auto has_fixed_shape = [&](int id) { return element_count(function_[id].outputs[0]).has_value(); };
  if (does_work_that_follows_from_shapes() && std::ranges::all_of(border_of(function_, "_Arg"), has_fixed_shape))
    context_.losers.add(function_of_cluster(name_));
}

bool Cluster::has_program_for(Arguments arguments, const Environment& environment) {
  Dims symbols;
  CallPrograms programs(*this, &environment);
  return programs.find(0, arguments, symbols) != nullptr || programs.unproven;
}

Cluster::Outcome Cluster::run(CallInputs& inputs, const Environment& environment, std::deque<Variable>& variables,
                              std::span<Value> results) {
  const FlushDenormals flush;
  runtime::Team team(environment.pool);
  CallPrograms programs(*this, &environment);
  Call call{inputs, team, context_.weights, programs, variables};
  if (record_) {
    call.on_run = [this](const CompiledProgram& program, const std::vector<double>& kernel_seconds) {
      record_->note_compiled_run(program.number, kernel_seconds);
    };
  }
  std::vector<Value> arguments;
  try {
    if (flags_.always_defer_compilation) throw Unsupported("tf_xla_always_defer_compilation is set");
    arguments = inputs.arguments(variables);
  } catch (const std::exception& error) {
    if (record_) record_->note_fallback(error.what());
    return {};
  }
  const bool is_done = control_flow_.run(call, arguments, results);
  if (is_done) programs.note_success();
  if (const std::optional<Clock::Time> until = call.turns.contended_until()) contended_until_ = *until;
  if (record_ && (!is_done || call.has_run_in_tensorflow)) record_->note_fallback(programs.refusal);
  const Ending failure = control_flow_.is_one_segment ? Ending::kFallsBack : Ending::kStopped;
  return {.ending = is_done ? Ending::kDone : failure,
          .has_run_code = call.has_run_code,
          .has_run_in_tensorflow = call.has_run_in_tensorflow,
          .lacked_code = programs.lacked_code,
          .has_met_rare_values = programs.has_met_rare_values,
          .unproven = programs.unproven,
          .refusal = std::move(programs.refusal)};
}

bool Cluster::run_dry(CallInputs& inputs, const runtime::ThreadPool& pool) {
  const FlushDenormals flush;
  runtime::Team team(pool);
  CallPrograms programs(*this, nullptr);
  std::deque<Variable> variables;
  Call call{inputs, team, context_.weights, programs, variables};
  call.is_dry = true;
  std::vector<Value> arguments = inputs.arguments(variables);
  std::vector<Value> results(result_count_);
  control_flow_.run(call, arguments, results);
  return !call.turns.contended_until();
}

std::string Cluster::why_no_program(const SegmentPrograms& segment, Arguments arguments) const {
  if (const std::optional<Failure> failure = segment.failure_for(arguments))
    return (failure->is_invalid_input ? "its inputs are invalid: " : "it failed to compile: ") + failure->message;
  return is_compiling_ ? "its code is not ready" : "none of its programs fits these inputs, and it gets no more";
}

void Cluster::note_time_in_tensorflow(int64_t nanoseconds) {
  if (record_) record_->note_time_in_tensorflow(1e-9 * static_cast<double>(nanoseconds));
  note_urgency(nanoseconds);
}

void Cluster::note_urgency(int64_t nanoseconds) {
  if (nanoseconds_in_tensorflow_->fetch_add(nanoseconds) == 0) context_.queue.reconsider();
}

// Returns true after it has loaded a program, or has waited for a compilation, which may have been for another thread's
// arguments.
bool Cluster::ask_for_program(int id, Arguments arguments, const Environment& environment, bool is_needed) {
  if (flags_.always_defer_compilation) return false;
  SegmentPrograms& segment = segments_[id];
  const bool waits = !is_lazy(environment);
  if (!waits) segment.note_miss(arguments);
  std::unique_lock lock(mutex_);
  // A later call asks again for a whole cluster. A part's shapes show only in the call that is now running.
  if (!is_compiling_ || (!waits && segment.source().is_part)) {
    if (Dims symbols; segment.find(arguments, symbols) != nullptr) return true;
    if (const std::optional<Failure> failure = segment.failure_for(arguments);
        failure && !failure->is_invalid_input && waits && !segment.source().has_control_flow &&
        !segment.source().is_for_rare_values && !record_ && !environment.is_gpu && !std::exchange(has_warned_, true))
      warn(text("{} stays with TensorFlow, since it cannot be compiled: {}", name_, failure->message));
    if (!segment.may_compile(arguments)) return false;
    if (backlog_.is_news(id, arguments)) {
      Backlog::Miss miss{id, examples_of(arguments)};
      if (is_needed && !waits) {
        lock.unlock();  // Other calls do not wait for the disk and the linker.
        if (load(miss, environment)) return true;
        lock.lock();
      }
      if (backlog_.is_news(id, arguments)) backlog_.add(std::move(miss));
    }
    if (is_needed || waits) backlog_.need(id);
    start_compiling(environment);
    if (!is_compiling_) return false;
  }
  lock.unlock();
  return waits && context_.queue.wait_until([&] { return !is_compiling_; });
}

// It needs the lock, without which the job cannot end before `is_compiling_` is set.
void Cluster::start_compiling(const Environment& environment) {
  if (is_compiling_ || !backlog_.has_work()) return;
  const auto run = [self = weak_from_this(), environment](const std::atomic<bool>& cancelled) {
    if (const std::shared_ptr<Cluster> cluster = self.lock()) {
      cluster->work_off_backlog(environment, cancelled);
      cluster->context_.queue.stay_if_left_behind();
    }
  };
  // The first call keeps the cores to itself, unless it waits for the code.
  const auto urgency = [spent = nanoseconds_in_tensorflow_, is_lazy = is_lazy(environment)] {
    return is_lazy ? spent->load() : INT64_MAX;
  };
  is_compiling_ = context_.queue.add({urgency, run, shared_from_this()});
}

void Cluster::work_off_backlog(const Environment& environment, const std::atomic<bool>& cancelled) {
  std::unique_lock lock(mutex_);
  while (const std::optional<Backlog::Miss> miss = cancelled ? std::nullopt : backlog_.take()) {
    lock.unlock();
    const SegmentPrograms& segment = segments_[miss->segment];
    if (!segment.has_met(miss->examples)) compile(*miss, environment, cancelled);
    lock.lock();
    if (segment.is_hopeless()) backlog_.need_parts_of(miss->segment);
  }
  is_compiling_ = false;
}

// A report or a dump of the stages needs a compilation of its own.
SegmentPrograms::Options Cluster::options_for(int id, const Environment& environment, std::optional<DiskCache>& disk) {
  const auto on_ready = [this, id, start = Clock::now()](CompiledProgram& program) {
    program.number = program_count_++;
    const runtime::ProgramLayout& layout = program.executable.layout;
    if (record_) record_->note_program(report::with_their_ops(layout.descriptions, layout.plan), seconds_since(start));
    if (flags_.perf_map) name_for_perf(program.executable);
    count(segments_[id], program.source);
  };
  disk = DiskCache::open(flags_);
  return {.compile = {.backend = environment.backend,
                      .folds_constants = !flags_.disable_constant_folding && !flags_.noresolve_compile_time_constants,
                      .rounds_products = flags_.product_precision == flags::Precision::kBFloat16,
                      .on_stage = flags_.clustering_debug ? report::stage_writer(name_) : nullptr,
                      .host_shapes = origins_.get()},
          .on_ready = on_ready,
          .disk = disk && !record_ ? &*disk : nullptr,
          .memory = record_ || flags_.clustering_debug ? nullptr : &context_.programs,
          .is_deterministic = environment.is_deterministic};
}

// On the caller's thread, since it takes less time than TensorFlow needs to build the fallback.
bool Cluster::load(const Backlog::Miss& miss, const Environment& environment) {
  std::optional<DiskCache> disk;
  return !context_.queue.is_closed() &&
         segments_[miss.segment].load(miss.examples, options_for(miss.segment, environment, disk));
}

// It yields to the user's threads, unless a call waits for it, or those would keep it waiting for ever.
void Cluster::compile(const Backlog::Miss& miss, const Environment& environment, const std::atomic<bool>& cancelled) {
  const Clock::Time start = Clock::now();
  bool has_ended = false;
  if (is_lazy(environment))
    run_at_lowest_priority([&] { has_ended = try_compile(miss, environment, cancelled, /*may_starve=*/true); });
  if (!has_ended) try_compile(miss, environment, cancelled, /*may_starve=*/false);
  context_.stats.compile_nanoseconds += nanoseconds_since(start);
  // On a GPU the cause is most likely in the installation, and the same for all clusters.
  const std::optional<Failure> failure = segments_[miss.segment].failure_for(miss.examples);
  if (environment.is_gpu && failure && !failure->is_invalid_input && !cancelled && !record_)
    warn_once(text("a cluster on the GPU stays with TensorFlow, since it cannot be compiled: {}", failure->message));
}

// False if it has starved.
bool Cluster::try_compile(const Backlog::Miss& miss, const Environment& environment, const std::atomic<bool>& cancelled,
                          bool may_starve) {
  const PhaseClock clock(record_ ? &record_->compile_phases : nullptr);
  Pace pace(context_.parallel_fallbacks);
  Budget budget(flags_.max_compile_seconds, flags_.max_compile_megabytes);
  std::atomic<bool> has_starved = false;
  std::optional<DiskCache> disk;
  SegmentPrograms::Options options = options_for(miss.segment, environment, disk);
  options.look = [&] {
    if (cancelled) throw Stopped("the process is exiting");
    budget.check();
    if (is_lazy(environment)) pace.wait_for_turn(budget.spent_seconds());
    if (may_starve && pace.is_starving(budget.spent_seconds())) has_starved = true;
    if (has_starved || !backlog_.is_wanted(miss.segment)) throw NotWanted();
  };
  segments_[miss.segment].compile(miss.examples, options);
  return !has_starved;
}

// The segments of a cluster count as one. So a new program counts only if no other segment is ahead of its own.
void Cluster::count(const SegmentPrograms& segment, CompiledProgram::Source source) const {
  const auto programs_in = [&](const SegmentPrograms& one) {
    return std::ranges::count(one.all(), source, &CompiledProgram::source);
  };
  if (source != CompiledProgram::Source::kMemory &&
      programs_in(segment) == std::ranges::max(segments_ | std::views::transform(programs_in)))
    ++(source == CompiledProgram::Source::kDisk ? context_.stats.disk_hits : context_.stats.compiles);
}

void Cluster::name_for_perf(const runtime::Executable& executable) const {
  for (size_t kernel = 0; const auto& code : executable.codes) {
    report::name_for_perf(code->memory, text("{} {}", name_, executable.layout.descriptions[kernel++]));
    for (const auto& [name, callee] : code->callees) report::name_for_perf(callee->memory, name);
  }
}

}  // namespace xlalite::jit
