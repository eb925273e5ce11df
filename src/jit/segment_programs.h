// A function with no loops, branches or lists: its programs, each good for the calls that pass its guards, and its
// failures. Most clusters are one segment.
#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <memory>
#include <mutex>

#include "ops/core/lower.h"
#include "runtime/program.h"

namespace xlalite::runtime {

class DiskCache;

struct Failure {
  ops::Guards guards;
  std::string message;
  bool is_invalid_input;
};

class Segment {
 public:
  static constexpr int kMostPrograms = 4;
  // For compilations, by one call. Each but the last may be for another thread.
  static constexpr int kMostWaits = 256;

  struct Options {
    ops::LowerOptions lower;
    CompileOptions compile;
    std::function<void(Program&, bool is_from_disk)> on_ready;
    // Is called all through a compilation. If it throws Stopped, the segment gets no more programs.
    std::function<void()> look = [] {};
    const DiskCache* cache = nullptr;
    bool must_gain = false;  // By the estimate, or else it is a failure.
    // The program must be the one that this call would get with no cache, since others may sum in another order.
    bool is_deterministic = false;
  };

  // `is_part` says that it is a part of a cluster. Sizes of which the graph says nothing then count as fixed until they
  // change.
  Segment(graph::Graph function, bool is_part, bool is_in_loop);

  // The program for these arguments, if there is one, and the values of its symbols.
  const Program* find(std::span<const ops::Argument> arguments, Dims& symbols) const;
  std::optional<Failure> failure_for(std::span<const ops::Argument> arguments) const;
  // Whether the limits allow another program, for these arguments.
  bool may_compile(std::span<const ops::Argument> arguments) const;

  // If the first calls all have shapes of their own, as a server's do, no program is made for fixed sizes.
  void note_miss(std::span<const ops::Argument> arguments);
  void expect_many_shapes() { sizes_vary_ = true; }

  // Says that it is all of a loop's body, with the next condition. The feeds leave out variables.
  void set_carry(passes::Carry carry) { carry_ = std::move(carry); }

  // Adds a program or a failure. One thread at a time may call it.
  void compile(const std::vector<ops::Example>& examples, const Options& options) noexcept;

  int program_count() const { return ready_; }
  bool writes() const { return writes_; }
  // Whether the elements of an argument set a size in one of its programs.
  bool takes_sizes_from_values() const;

 private:
  ops::Generality next_generality() const;
  graph::Graph function_for(ops::Generality generality) const;
  std::unique_ptr<Program> build(ops::Assumptions& assumptions, ops::Generality generality, Options options) const;

  graph::Graph function_;
  bool is_part_;
  bool is_in_loop_;
  bool writes_;
  std::optional<passes::Carry> carry_;

  // Calls read the first `ready_` programs with no lock.
  std::array<std::unique_ptr<const Program>, kMostPrograms> programs_;
  std::atomic<int> ready_ = 0;

  mutable std::mutex mutex_;
  std::deque<Failure> failures_;
  int own_failures_ = 0;
  std::vector<Hash> first_shapes_;
  std::atomic<bool> sizes_vary_ = false;
};

}  // namespace xlalite::runtime
