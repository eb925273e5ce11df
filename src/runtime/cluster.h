// One cluster at run time: its programs, each good for the calls that pass its guards, and its failures.
#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <memory>
#include <mutex>

#include "flags/flags.h"
#include "ops/lower.h"
#include "runtime/cluster_record.h"
#include "runtime/executable.h"

namespace xlalite::runtime {

struct Program {
  ops::Guards guards;
  std::vector<ir::Shape> output_shapes;
  Executable executable;
};

class Cluster : public std::enable_shared_from_this<Cluster> {
 public:
  static constexpr int kMostPrograms = 4;
  static constexpr int kNoProgram = -1;

  Cluster(std::string name, graph::Graph function, flags::Flags flags, std::shared_ptr<ClusterRecord> record = nullptr)
      : name_(std::move(name)), function_(std::move(function)), flags_(std::move(flags)), record_(std::move(record)) {}

  // The one cluster of this name, for as long as anything holds it.
  static std::shared_ptr<Cluster> named(const std::string& name, const std::function<std::shared_ptr<Cluster>()>& make);

  // The key of a program for these arguments. If there is none, this starts a compilation, within the limits. With
  // lazy compilation off it waits for that, and throws Unsupported if it fails where TensorFlow would not. A cluster
  // with a record never throws that: the record tells.
  int key_for(std::span<const ops::Argument> arguments);
  const Program* program(int key) const { return key >= 0 && key < ready_ ? programs_[key].get() : nullptr; }

  std::string why_no_program(std::span<const ops::Argument> arguments);

  void note_time_in_tensorflow(int64_t nanoseconds);

  const std::string& name() const { return name_; }
  const graph::Graph& function() const { return function_; }
  const flags::Flags& flags() const { return flags_; }
  // Null unless a report is being made.
  ClusterRecord* record() const { return record_.get(); }

 private:
  struct Failure {
    ops::Guards guards;
    std::string message;
    bool is_invalid_input;
  };

  int find(std::span<const ops::Argument> arguments) const;
  bool start_compiling(std::span<const ops::Argument> arguments);
  void compile(const std::vector<ops::Example>& examples, ops::Generality generality,
               const std::atomic<bool>& cancelled) noexcept;

  std::string name_;
  graph::Graph function_;
  flags::Flags flags_;
  std::shared_ptr<ClusterRecord> record_;
  // Calls read the first `ready_` programs with no lock.
  std::array<std::unique_ptr<const Program>, kMostPrograms> programs_;
  std::atomic<int> ready_ = 0;
  std::atomic<bool> is_compiling_ = false;
  std::shared_ptr<std::atomic<int64_t>> nanoseconds_in_tensorflow_ = std::make_shared<std::atomic<int64_t>>();

  std::mutex mutex_;
  std::deque<Failure> failures_;
  int own_failures_ = 0;
};

}  // namespace xlalite::runtime
