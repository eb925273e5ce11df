// Holds the programs of one segment and compiles new ones. Each program serves the calls that pass its guards.
#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <memory>

#include "base/forks.h"
#include "compiler/compile.h"
#include "jit/cached_programs.h"

namespace xlalite::jit {

// A compilation that has failed. It is not tried again for calls that pass these guards.
struct Failure {
  ir::Guards guards;
  std::string message;
  bool is_invalid_input;
};

struct NotWanted {};

class SegmentPrograms {
 public:
  static constexpr int kMostPrograms = 4;

  struct Options {
    compiler::Options compile;
    std::function<void(runtime::CompiledProgram&)> on_ready = [](runtime::CompiledProgram&) {};
    // Is called again and again during a compilation. If it throws Stopped, the segment gets no more programs. If it
    // throws NotWanted, this compilation ends and leaves neither a program nor a failure.
    std::function<void()> look = [] {};
    EntryStore* disk = nullptr;
    EntryStore* memory = nullptr;
    bool is_deterministic = false;
  };

  explicit SegmentPrograms(compiler::SegmentSource source) : source_(std::move(source)) {}

  // Gives the program that fits these arguments, or null, and fills in the values of its symbols.
  const runtime::CompiledProgram* find(std::span<const ir::Argument> arguments, Dims& symbols) const;
  std::optional<Failure> failure_for(std::span<const ir::Argument> arguments) const;
  std::optional<Failure> failure_for(std::span<const ir::Example> examples) const;
  // Whether the limits allow compiling another program for these arguments.
  bool may_compile(std::span<const ir::Argument> arguments) const;

  // Whether compiling for that call is pointless: it has a program or a failure already, or the limits are reached.
  bool has_met(std::span<const ir::Example> examples) const;

  // Notes a call that found no program. Once fewer than half of those have the shapes of the first, the program for
  // fixed sizes is given up.
  void note_miss(std::span<const ir::Argument> arguments);
  void expect_many_shapes() { sizes_vary_ = true; }

  // Whether it has no program, and will never get one.
  bool is_hopeless() const { return is_hopeless_; }
  const compiler::SegmentSource& source() const { return source_; }

  // Adds a program for that call if a cache has one.
  bool load(const std::vector<ir::Example>& examples, const Options& options) noexcept;
  // Compiles for that call, and adds a program or a failure. Only one thread at a time may call it.
  void compile(const std::vector<ir::Example>& examples, const Options& options) noexcept;

  std::span<const std::unique_ptr<const runtime::CompiledProgram>> all() const {
    return std::span(programs_).first(ready_);
  }
  // Whether the elements of an argument set a size in one of its programs.
  bool takes_sizes_from_values() const;

 private:
  ops::Generality next_generality() const;
  compiler::SegmentSource source_for(ops::Generality generality) const;
  CachedPrograms cached_in(EntryStore& cache, std::span<const ir::Example> examples, const Options& options,
                           ops::Generality generality);
  bool has_program_for(std::span<const ir::Example> examples) const;
  void add(runtime::CompiledProgram program, std::span<const ir::Example> examples, const Options& options);
  void add(Failure failure);

  compiler::SegmentSource source_;
  std::once_flag is_hashed_;
  Hash hash_;

  // Calls read the first `ready_` programs with no lock.
  std::array<std::unique_ptr<const runtime::CompiledProgram>, kMostPrograms> programs_;
  std::atomic<int> ready_ = 0;

  mutable Mutex mutex_;
  std::deque<Failure> failures_;
  int own_failures_ = 0;
  std::optional<Hash> first_shapes_;
  int64_t lead_of_first_shapes_ = 0;  // The number of calls with those shapes, minus that of all others.
  std::atomic<bool> sizes_vary_ = false;
  std::atomic<bool> is_hopeless_ = false;
};

}  // namespace xlalite::jit
