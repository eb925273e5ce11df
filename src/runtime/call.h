// One call of a cluster, and the runs of a segment within it.
#pragma once

#include "jit/segment_programs.h"
#include "report/cluster_record.h"
#include "runtime/cpu_run.h"
#include "runtime/value.h"

namespace xlalite::runtime {

// Owns the inputs.
class Host {
 public:
  virtual ~Host() = default;
  // Those that are handles point into `variables`.
  virtual std::vector<Value> arguments(std::deque<Variable>& variables) const = 0;
  // Null for a call on the CPU.
  virtual const Device* device() const { return nullptr; }
  // Null unless the input is a weight that stays as it is, also after the call, for as long as it is held.
  virtual Hold hold(int /*input*/) const { return nullptr; }
  // Whether the input is a variable whose elements nothing else refers to.
  virtual bool may_overwrite(int /*input*/) const { return false; }
  virtual bool is_cancelled() const { return false; }
  // Every call must then give the same bits, so it waits for its code.
  virtual bool is_deterministic() const { return false; }
  // While a profiler looks on, each kernel runs through `trace`.
  virtual bool is_traced() const { return false; }
  virtual void trace(const std::string& /*kernel*/, const std::function<void()>& launch) const { launch(); }
};

struct Call {
  bool refuse(std::string reason) {
    refusal = std::move(reason);
    return false;
  }

  const Host& host;
  Team& team;
  // Is asked when no program fits. Returns true if there may be one now.
  std::function<bool(Segment&, std::span<const ops::Argument>)> on_miss = nullptr;
  ClusterRecord* record = nullptr;
  // It runs on zeros, to find the shapes that each segment meets. Checks do not count, and loops end early.
  bool is_rehearsal = false;
  size_t most_bytes = SIZE_MAX;  // That one run of a segment may allocate in a rehearsal.
  bool is_dry = false;           // It ends before it would write to variables in place.
  bool has_committed = false;    // An input has changed, so the call cannot be handed back.
  std::string refusal = {};      // Why it is handed back.
};

// Keeps its memory from one iteration of a loop to the next.
class SegmentRun : private Caller {
 public:
  SegmentRun(Segment& segment, Call& call) : segment_(segment), call_(call) {}

  // Returns false to hand the cluster back. With `is_final`, nothing after this can fail, so it may overwrite
  // variables. The body of a loop may run all iterations that are left.
  bool run(std::span<Value> arguments, std::span<Value> results, bool is_final);

 private:
  const Value& value_of(int input) const;
  void note_arguments();
  Dims dims_of(int output) const;
  double bytes_to_allocate() const;
  bool run_program();
  bool runs_whole_loop() const;

  Hold hold_input(int input) override;
  Hold hold_input_for_call(int input) override;
  void* allocate(int output, DType type) override { return allocate_on(call_.host.device(), output, type); }
  void* allocate_on_host(int output, DType type) override { return allocate_on(nullptr, output, type); }
  void* allocate_on(const Device* device, int output, DType type);
  void* overwrite(int output, DType type, int input) override;
  void commit() override { call_.has_committed |= overwrites_variables_; }
  void share_input(int output, int input) override { share(output, value_of(input)); }
  void share_output(int output, int earlier) override { share(output, outputs_[earlier]); }
  bool is_watching() const override { return call_.record != nullptr || call_.host.is_traced(); }
  void watch(size_t kernel, const std::function<void()>& launch) override;
  bool is_cancelled() const override { return call_.host.is_cancelled(); }
  void share(int output, const Value& value);

  Segment& segment_;
  Call& call_;
  const Program* program_ = nullptr;
  std::optional<Frame> frame_;
  std::span<Value> values_;
  std::vector<ops::Argument> arguments_;
  std::vector<const void*> addresses_;
  std::vector<Value> outputs_;
  Dims symbols_;
  std::vector<double> kernel_seconds_;
  bool is_final_ = false;
  bool overwrites_variables_ = false;
};

}  // namespace xlalite::runtime
