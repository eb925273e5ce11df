#include "runtime/cluster.h"

#include <algorithm>
#include <chrono>
#include <unordered_map>

#include "runtime/dump.h"
#include "runtime/queue.h"
#include "runtime/stats.h"

namespace xlalite::runtime {
namespace {

constexpr size_t kMostRememberedFailures = 16;

bool is_empty(const ops::Argument& argument) { return element_count(argument.dims) == 0; }

}  // namespace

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

int Cluster::find(std::span<const ops::Argument> arguments) const {
  for (int key = 0; key < ready_; ++key) {
    if (programs_[key]->guards.bind(arguments)) return key;
  }
  return kNoProgram;
}

int Cluster::key_for(std::span<const ops::Argument> arguments) {
  // Each round but the last may end with a program for another thread's arguments.
  for (int round = 0; round <= 2 * kMostPrograms && !flags_.always_defer_compilation; ++round) {
    if (const int key = find(arguments); key != kNoProgram) return key;
    if (!start_compiling(arguments) || flags_.enable_lazy_compilation) break;
    queue::wait_until([&] { return !is_compiling_; });
  }
  return kNoProgram;
}

std::string Cluster::why_no_program(std::span<const ops::Argument> arguments) {
  if (flags_.always_defer_compilation) return "tf_xla_always_defer_compilation is set";
  const std::scoped_lock lock(mutex_);
  for (const Failure& failure : failures_) {
    if (!failure.guards.bind(arguments)) continue;
    return (failure.is_invalid_input ? "its inputs are invalid: " : "it failed to compile: ") + failure.message;
  }
  return is_compiling_ ? "its code is not ready" : "none of its programs fits these inputs, and it gets no more";
}

void Cluster::note_time_in_tensorflow(int64_t nanoseconds) {
  if (record_) record_->note_time_in_tensorflow(1e-9 * static_cast<double>(nanoseconds));
  if (nanoseconds_in_tensorflow_->fetch_add(nanoseconds) == 0) queue::reconsider();
}

// Returns whether there is something to wait for.
bool Cluster::start_compiling(std::span<const ops::Argument> arguments) {
  const std::scoped_lock lock(mutex_);
  if (is_compiling_ || find(arguments) != kNoProgram) return true;
  for (const Failure& failure : failures_) {
    if (!failure.guards.bind(arguments)) continue;
    if (failure.is_invalid_input || flags_.enable_lazy_compilation || record_) return false;
    throw Unsupported("xlalite cannot compile {}: {}", name_, failure.message);
  }
  // The last program is the most general one, and an empty example would make it good for little else.
  const bool is_last = ready_ == kMostPrograms - 1;
  if (ready_ == kMostPrograms || own_failures_ == kMostPrograms ||
      (is_last && std::ranges::any_of(arguments, is_empty)))
    return false;
  ops::Generality generality = is_last ? ops::Generality::kAnySizes : ops::Generality::kOpenSizes;
  if (ready_ == 0 && failures_.size() < 2) generality = ops::Generality::kFixedSizes;

  std::vector<ops::Example> examples;
  std::ranges::transform(arguments, std::back_inserter(examples), ops::Example::of);
  const auto run = [self = weak_from_this(), examples, generality](const std::atomic<bool>& cancelled) {
    if (const std::shared_ptr<Cluster> cluster = self.lock()) cluster->compile(examples, generality, cancelled);
  };
  // The first call keeps the cores to itself, unless it waits for the code.
  const auto urgency = [spent = nanoseconds_in_tensorflow_, is_lazy = flags_.enable_lazy_compilation] {
    return is_lazy ? spent->load() : INT64_MAX;
  };
  // The job cannot end before this is set, since it needs the lock.
  return is_compiling_ = queue::add({urgency, run});
}

void Cluster::compile(const std::vector<ops::Example>& examples, ops::Generality generality,
                      const std::atomic<bool>& cancelled) noexcept {
  const auto start = std::chrono::steady_clock::now();
  ops::Assumptions assumptions(examples, generality);
  std::unique_ptr<const Program> program;
  std::optional<Failure> failure;
  try {
    const bool folds = !flags_.disable_constant_folding && !flags_.noresolve_compile_time_constants;
    ops::Lowered lowered = ops::lower(function_, assumptions, {.fold_constants = folds});
    CompileOptions options{.cancelled = &cancelled};
    if (flags_.clustering_debug) {
      options.dump = [&](std::string_view stage, const std::string& content) {
        dump(text("{}_{}", name_, stage), content);
      };
    }
    program = std::make_unique<const Program>(assumptions.guards(), std::move(lowered.output_shapes),
                                              Executable(lowered.graph, options));
  } catch (const InvalidInput& error) {
    failure = {assumptions.guards(), error.what(), true};
  } catch (const std::exception& error) {
    failure = {assumptions.guards(), error.what(), false};
  }
  const std::chrono::nanoseconds spent = std::chrono::steady_clock::now() - start;
  stats.compile_nanoseconds += spent.count();

  const std::scoped_lock lock(mutex_);
  if (failure) {
    // Bad calls must not use up the compilations that good ones need.
    own_failures_ += failure->is_invalid_input ? 0 : 1;
    failures_.push_back(*std::move(failure));
    if (failures_.size() > kMostRememberedFailures) failures_.pop_front();
  } else {
    if (record_)
      record_->note_program(program->executable.kernel_descriptions(), std::chrono::duration<double>(spent).count());
    programs_[ready_] = std::move(program);
    ++ready_;
    ++stats.compiles;
  }
  is_compiling_ = false;
}

}  // namespace xlalite::runtime
