#include "jit/cluster.h"

#include <algorithm>
#include <chrono>
#include <unordered_map>

#include "base/checkpoint.h"
#include "base/denormals.h"
#include "bridge/candidates.h"
#include "bridge/variables.h"
#include "jit/budget.h"
#include "jit/disk_cache.h"
#include "jit/queue.h"
#include "jit/stats.h"
#include "report/debug_files.h"

namespace xlalite::runtime {
namespace {

class Rehearsal : public Host {
 public:
  Rehearsal(const StandIns& stand_ins, const std::atomic<bool>& cancelled)
      : stand_ins_(stand_ins), cancelled_(cancelled) {}
  std::vector<Value> arguments(std::deque<Variable>& variables) const override { return stand_ins_.values(variables); }
  bool is_cancelled() const override { return cancelled_; }

 private:
  const StandIns& stand_ins_;
  const std::atomic<bool>& cancelled_;
};

}  // namespace

Cluster::Cluster(std::string name, graph::Graph function, flags::Flags flags, std::shared_ptr<ClusterRecord> record)
    : name_(std::move(name)),
      function_(std::move(function)),
      flags_(std::move(flags)),
      record_(std::move(record)),
      flow_(function_) {
  std::ranges::copy(bridge::written_arguments(function_), std::back_inserter(written_));
  has_keys_ = flow_.only_segment() != nullptr && std::ranges::all_of(border_of(function_, "_Arg"), [&](int id) {
                return function_[id].outputs.at(0).kind == graph::Value::Kind::kTensor;
              });
  const bool is_asked_for = flags_.compile_on_demand || std::ranges::any_of(function_.nodes, bridge::is_marked);
  if (flags_.auto_jit.general == 1 && flags_.enable_lazy_compilation && !is_asked_for && !record_) {
    const int64_t ops = std::ranges::count_if(function_.nodes, bridge::is_counted);
    race_ = std::make_unique<Race>(ops, [this](const std::string& reason) {
      if (flags_.clustering_debug) warn(text("{} goes back to TensorFlow: {}", name_, reason));
    });
  }
}

std::shared_ptr<Cluster> Cluster::named(const std::string& name,
                                        const std::function<std::shared_ptr<Cluster>()>& make) {
  static auto& mutex = *new std::mutex;
  static auto& known = *new std::unordered_map<std::string, std::weak_ptr<Cluster>>;
  static size_t size_after_sweep = 0;
  const std::scoped_lock lock(mutex);
  if (known.size() > 2 * size_after_sweep) {
    std::erase_if(known, [](const auto& entry) { return entry.second.expired(); });
    size_after_sweep = known.size();
  }
  std::shared_ptr<Cluster> cluster = known[name].lock();
  if (!cluster) known[name] = cluster = make();
  return cluster;
}

int Cluster::key_for(std::span<const ops::Argument> arguments, const Host& host) {
  Segment& segment = *flow_.only_segment();
  Dims symbols;
  for (int round = 0;; ++round) {
    if (const Program* program = segment.find(arguments, symbols)) return program->number;
    if (round == Segment::kMostWaits || !ask_for_program(segment, arguments, host)) return kNoProgram;
  }
}

Cluster::Ending Cluster::run(const Host& host, const ThreadPool& pool, std::deque<Variable>& variables,
                             std::span<Value> results) {
  const FlushDenormals flush;
  Team team(pool);
  Call call{.host = host, .team = team, .record = record_.get()};
  Ending ending = Ending::kRefused;
  call.on_miss = [&](Segment& segment, std::span<const ops::Argument> own) {
    if (ask_for_program(segment, own, host)) return true;
    ending = Ending::kNoCode;
    return record_ && call.refuse(why_no_program(segment, own));
  };
  try {
    std::vector<Value> arguments = host.arguments(variables);
    if (flow_.run(call, arguments, results)) return Ending::kDone;
  } catch (const std::exception& error) {
    // A bad list, no memory, or a size that overflows. TensorFlow has its own words for each.
    if (call.has_committed) throw;
    call.refuse(error.what());
  }
  if (record_) record_->note_hand_back(call.refusal);
  return ending;
}

void Cluster::run_dry(const Host& host, const ThreadPool& pool) const {
  const FlushDenormals flush;
  Team team(pool);
  Call call{.host = host, .team = team, .is_dry = true};
  call.on_miss = [](Segment&, std::span<const ops::Argument>) { return false; };
  std::deque<Variable> variables;
  std::vector<Value> arguments = host.arguments(variables);
  std::vector<Value> results(flow_.result_count());
  flow_.run(call, arguments, results);
}

std::string Cluster::why_no_program(const Segment& segment, std::span<const ops::Argument> arguments) const {
  if (flags_.always_defer_compilation) return "tf_xla_always_defer_compilation is set";
  if (const std::optional<Failure> failure = segment.failure_for(arguments))
    return (failure->is_invalid_input ? "its inputs are invalid: " : "it failed to compile: ") + failure->message;
  return is_compiling_ ? "its code is not ready" : "none of its programs fits these inputs, and it gets no more";
}

void Cluster::note_time_in_tensorflow(int64_t nanoseconds) {
  if (record_) record_->note_time_in_tensorflow(1e-9 * static_cast<double>(nanoseconds));
  if (nanoseconds_in_tensorflow_->fetch_add(nanoseconds) == 0) queue::reconsider();
}

// Returns true after it has waited for a compilation, which may have been for another thread's arguments.
bool Cluster::ask_for_program(Segment& segment, std::span<const ops::Argument> arguments, const Host& host) {
  if (flags_.always_defer_compilation) return false;
  const bool is_deterministic = host.is_deterministic();
  const bool is_lazy = flags_.enable_lazy_compilation && !is_deterministic;
  if (is_lazy) segment.note_miss(arguments);
  std::unique_lock lock(mutex_);
  if (!is_compiling_) {
    if (Dims symbols; segment.find(arguments, symbols) != nullptr) return true;
    if (const std::optional<Failure> failure = segment.failure_for(arguments);
        failure && !failure->is_invalid_input && !is_lazy && !record_ && !std::exchange(has_warned_, true))
      warn(text("{} stays with TensorFlow, since it cannot be compiled: {}", name_, failure->message));
    if (!segment.may_compile(arguments)) return false;

    std::optional<StandIns> stand_ins;
    if (flow_.only_segment() == nullptr && is_lazy) {
      std::deque<Variable> variables;
      stand_ins.emplace(host.arguments(variables));
    }
    const auto gpu = host.device() == nullptr ? std::nullopt : std::optional(host.device()->target);
    const auto run = [self = weak_from_this(), &segment, examples = examples_of(arguments), stand_ins, is_deterministic,
                      gpu](const std::atomic<bool>& cancelled) {
      const std::shared_ptr<Cluster> cluster = self.lock();
      if (!cluster) return;
      cluster->compile(segment, examples, is_deterministic, gpu, cancelled);
      if (stand_ins) cluster->rehearse(*stand_ins, cancelled);
      const std::scoped_lock own_lock(cluster->mutex_);
      cluster->is_compiling_ = false;
    };
    // The first call keeps the cores to itself, unless it waits for the code.
    const auto urgency = [spent = nanoseconds_in_tensorflow_, is_lazy] { return is_lazy ? spent->load() : INT64_MAX; };
    // The job cannot end before this is set, since it needs the lock.
    is_compiling_ = queue::add({urgency, run});
    if (!is_compiling_) return false;
  }
  lock.unlock();
  if (is_lazy) return false;
  return queue::wait_until([&] { return !is_compiling_; });
}

void Cluster::compile(Segment& segment, const std::vector<ops::Example>& examples, bool is_deterministic,
                      const std::optional<gpu::Target>& gpu, const std::atomic<bool>& cancelled) {
  const auto start = std::chrono::steady_clock::now();
  const auto spent = [&] { return std::chrono::steady_clock::now() - start; };
  const auto on_ready = [&](Program& program, bool is_from_disk) {
    program.number = program_count_++;
    if (record_)
      record_->note_program(program.executable.image().descriptions, std::chrono::duration<double>(spent()).count());
    if (flags_.perf_map && !gpu) announce(program);
    // The segments of a cluster count as one.
    const size_t kind = is_from_disk ? 1 : 0;
    if (counts_[kind][&segment]++ < most_of_a_segment_[kind]) return;
    ++most_of_a_segment_[kind];
    ++(is_from_disk ? stats.disk_hits : stats.compiles);
  };
  const bool folds = !flags_.disable_constant_folding && !flags_.noresolve_compile_time_constants;
  const Budget budget(flags_.max_compile_seconds, flags_.max_compile_megabytes);
  const auto look = [&] {
    if (cancelled) throw Stopped("the process is exiting");
    budget.check();
  };
  Segment::Options options{
      .lower = {.fold_constants = folds}, .compile = {.gpu = gpu}, .on_ready = on_ready, .look = look};
  const std::optional<DiskCache> cache = DiskCache::open(flags_);
  options.cache = cache ? &*cache : nullptr;
  options.must_gain = race_ != nullptr;
  options.is_deterministic = is_deterministic;
  if (flags_.clustering_debug) options.compile.dump = dumper_for(name_);
  segment.compile(examples, options);
  stats.compile_nanoseconds += std::chrono::nanoseconds(spent()).count();
}

void Cluster::announce(const Program& program) const {
  const Executable& executable = program.executable;
  for (size_t kernel = 0; kernel < executable.kernel_count(); ++kernel) {
    name_for_perf(executable.code(kernel).memory(), text("{} {}", name_, executable.image().descriptions[kernel]));
    for (const auto& [name, callee] : executable.code(kernel).callees()) name_for_perf(callee->memory(), name);
  }
}

// A real call stops at the first segment that lacks a program. This one compiles each that it meets.
void Cluster::rehearse(const StandIns& stand_ins, const std::atomic<bool>& cancelled) noexcept {
  try {
    std::deque<Variable> variables;
    const Rehearsal host(stand_ins, cancelled);
    std::vector<Value> arguments = host.arguments(variables);
    std::vector<Value> results(flow_.result_count());
    const FlushDenormals flush;
    const ThreadPool pool;
    Team team(pool);
    Call call{.host = host, .team = team, .is_rehearsal = true, .most_bytes = stand_ins.most_bytes_of_a_run()};
    call.on_miss = [&](Segment& segment, std::span<const ops::Argument> own) {
      // Zeros may give sizes that no real call has, so the last program is left to one.
      if (cancelled || segment.program_count() + 1 >= Segment::kMostPrograms || !segment.may_compile(own)) return false;
      compile(segment, examples_of(own), false, std::nullopt, cancelled);
      return true;
    };
    flow_.run(call, arguments, results);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): real calls then find the other segments.
  }
}

}  // namespace xlalite::runtime
