// One call of a cluster, and the runs of a segment within it.
#pragma once

#include "runtime/cpu_run.h"
#include "runtime/program.h"
#include "runtime/value.h"

namespace xlalite::runtime {

// Owns the inputs.
class CallInputs {
 public:
  virtual ~CallInputs() = default;
  // Those that are handles point into `variables`.
  virtual std::vector<Value> arguments(std::deque<Variable>& variables) const = 0;
  // Null for a call on the CPU.
  virtual const Gpu* device() const { return nullptr; }
  // Null unless the input is a weight that stays as it is, also after the call, for as long as it is held.
  virtual Hold hold(int /*input*/) const { return nullptr; }
  // Whether the input is a variable whose elements nothing else refers to.
  virtual bool may_overwrite(int /*input*/) const { return false; }
  virtual bool is_cancelled() const { return false; }
  // While a profiler looks on, each kernel runs through `trace`.
  virtual bool is_traced() const { return false; }
  virtual void trace(const std::string& /*kernel*/, const std::function<void()>& launch) const { launch(); }
};

// A part of a cluster that has programs of its own. Most clusters are one segment.
struct Segment {
  int id = 0;  // Within its cluster.
  bool writes = false;
};

struct Call {
  bool refuse(std::string reason) {
    refusal = std::move(reason);
    return false;
  }

  const CallInputs& inputs;
  Team& team;
  WeightStore& weights;
  // Gives a program whose guards hold, and the values of its symbols. After a null, the call falls back.
  std::function<const Program*(int segment, std::span<const ir::Argument>, Dims& symbols)> find_program = nullptr;
  // If it is set, it gets the times of each run of a program.
  std::function<void(const Program&, double seconds, const std::vector<double>& kernel_seconds)> on_run = nullptr;
  // It runs on zeros, to find the shapes that each segment meets. Checks do not count, and loops end early.
  bool is_precompiling = false;
  size_t most_bytes = SIZE_MAX;  // That one run of a segment may allocate in precompiling.
  bool is_dry = false;           // It writes to no variable in place.
  bool takes_steps = false;      // `find_program` sets it for a segment with control flow that gets no program.
  bool has_committed = false;    // An input has changed, so the call cannot fall back.
  std::string refusal = {};      // Why it falls back.
};

// Keeps its memory from one iteration of a loop to the next.
class SegmentRun : private OutputAllocator {
 public:
  SegmentRun(Segment segment, Call& call) : segment_(segment), call_(call) {}

  // Returns false to fall back. With `is_final`, nothing after this can fail, so it may overwrite
  // variables.
  bool run(std::span<Value> arguments, std::span<Value> results, bool is_final);

 private:
  const Value& value_of(int input) const;
  void note_arguments();
  Dims dims_of(int output) const;
  double bytes_to_allocate() const;
  bool run_program();
  bool is_free_variable(int input) const;

  Hold hold_input(int input) override;
  Hold hold_input_for_call(int input) override;
  void* allocate(int output, DType type) override { return allocate_on(call_.inputs.device(), output, type); }
  void* allocate_on_host(int output, DType type) override { return allocate_on(nullptr, output, type); }
  void* allocate_on(const Gpu* device, int output, DType type);
  void* overwrite(int output, DType type, int input) override;
  void commit() override { call_.has_committed |= overwrites_variables_; }
  void share_input(int output, int input) override { share(output, value_of(input)); }
  void share_output(int output, int earlier) override { share(output, outputs_[earlier]); }
  bool is_watching() const override { return call_.on_run || call_.inputs.is_traced(); }
  void watch(size_t kernel, const std::function<void()>& launch) override;
  bool is_cancelled() const override { return call_.inputs.is_cancelled(); }
  void share(int output, const Value& value);

  Segment segment_;
  Call& call_;
  const Program* program_ = nullptr;
  std::optional<CpuRun> cpu_run_;
  std::span<Value> values_;
  std::vector<ir::Argument> arguments_;
  std::vector<const void*> addresses_;
  std::vector<Value> outputs_;
  Dims symbols_;
  std::vector<double> kernel_seconds_;
  double watched_seconds_ = 0;
  bool is_final_ = false;
  bool overwrites_variables_ = false;
};

}  // namespace xlalite::runtime
