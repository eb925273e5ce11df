// The programs of one segment, each good for the calls that pass its guards, and its failures.
#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <memory>

#include "base/forks.h"
#include "compiler/compile.h"
#include "jit/cached_programs.h"

namespace xlalite::jit {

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
    // Is called all through a compilation. If it throws Stopped, the segment gets no more programs. If it
    // throws NotWanted, nothing is added.
    std::function<void()> look = [] {};
    EntryStore* disk = nullptr;
    EntryStore* memory = nullptr;
    bool is_deterministic = false;
  };

  explicit SegmentPrograms(compiler::SegmentSource source) : source_(std::move(source)) {}

  // The program for these arguments, if there is one, and the values of its symbols.
  const runtime::CompiledProgram* find(std::span<const ir::Argument> arguments, Dims& symbols) const;
  std::optional<Failure> failure_for(std::span<const ir::Argument> arguments) const;
  std::optional<Failure> failure_for(std::span<const ir::Example> examples) const;
  // Whether the limits allow another program, for these arguments.
  bool may_compile(std::span<const ir::Argument> arguments) const;

  // Whether it has a program or a failure for that call, or can get none.
  bool has_met(std::span<const ir::Example> examples) const;

  // The program for fixed sizes is given up once fewer than half of the calls have the shapes of the first.
  void note_miss(std::span<const ir::Argument> arguments);
  void expect_many_shapes() { sizes_vary_ = true; }

  // Whether it has no program, and will get none for any call.
  bool is_hopeless() const { return is_hopeless_; }
  const compiler::SegmentSource& source() const { return source_; }

  // Adds a program for that call if a cache has one.
  bool load(const std::vector<ir::Example>& examples, const Options& options) noexcept;
  // Adds a program or a failure. One thread at a time may call it.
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
  int64_t lead_of_first_shapes_ = 0;  // The calls with those, less the calls with others.
  std::atomic<bool> sizes_vary_ = false;
  std::atomic<bool> is_hopeless_ = false;
};

}  // namespace xlalite::jit
