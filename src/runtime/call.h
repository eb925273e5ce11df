// One call of a cluster, and the runs of a segment within it.
#pragma once

#include "runtime/compiled_program.h"
#include "runtime/cpu_run.h"
#include "runtime/host_call_values.h"
#include "runtime/turns.h"
#include "runtime/value.h"

namespace xlalite::runtime {

// Owns the inputs.
class CallInputs : public SharedVariables {
 public:
  // Those that are handles point into `variables`.
  virtual std::vector<Value> arguments(std::deque<Variable>& variables) const = 0;
  // Null for a call on the CPU.
  virtual const Gpu* device() const { return nullptr; }
  // Null unless the input is a weight that stays as it is, also after the call, for as long as it is held.
  virtual Hold hold(int /*input*/) const { return nullptr; }
  // Whether the input is a variable whose elements nothing else refers to.
  virtual bool may_overwrite(int /*input*/) const { return false; }
  // A program has passed its checks. From here on, it may write to variables.
  virtual void begin_writes() {}
  virtual bool is_cancelled() const { return false; }
  // Gives a turn around TensorFlow's run of a piece of the cluster, and uses up the arguments. False if that fails.
  virtual bool run_in_tensorflow(int /*piece*/, std::deque<Variable>& /*variables*/, std::span<Value> /*arguments*/,
                                 std::span<Value> /*results*/) {
    return false;
  }
  // Runs one of TensorFlow's kernels, and uses up the operands. False if that fails. A kernel with effects runs once:
  // its results are kept until they are committed, and after a rewind it gives those again.
  // For a program, operands and results that are numbers have no storage, and last until the next host call.
  virtual bool call_host(int /*id*/, bool /*is_for_program*/, std::deque<Variable>& /*variables*/,
                         std::span<Value> /*operands*/, std::span<Value> /*results*/) {
    return false;
  }
  virtual void commit_host_calls() {}
  virtual void rewind_host_calls() {}
  // While a profiler looks on, each kernel runs through `trace`.
  virtual bool is_traced() const { return false; }
  virtual void trace(const std::string& /*kernel*/, const std::function<void()>& launch) const { launch(); }
};

// A part of a cluster that has programs of its own. Most clusters are one segment.
struct Segment {
  int id = 0;  // Within its cluster.
  bool writes = false;
};

// Where a call gets its programs.
class ProgramSource {
 public:
  static constexpr int kNever = -1;

  virtual ~ProgramSource() = default;
  // A program whose guards hold, and the values of its symbols; or null.
  virtual const CompiledProgram* find(int segment, std::span<const ir::Argument> arguments, Dims& symbols) = 0;
  // The same after a check has failed: one that takes rare values too.
  virtual const CompiledProgram* find_for_rare_values(int /*segment*/, std::span<const ir::Argument> /*arguments*/,
                                                      Dims& /*symbols*/) {
    return nullptr;
  }
  // The segment's programs so far, or kNever.
  virtual int count(int /*segment*/) const { return 0; }
  // A loop has run for long without its program. If its lists do not fit one, it needs those of its parts.
  virtual void hurry(int /*segment*/, bool /*can_enter*/) {}
  virtual void note_failure(int /*segment*/, std::string_view /*reason*/) {}
  // Whether other threads have lately wanted turns from the cluster's loops.
  virtual bool is_contended() const { return false; }
};

struct Call {
  bool call_host(int id, bool is_for_program, std::span<Value> operands, std::span<Value> results);
  // Gives a turn if one is wanted. False if the call must stop instead.
  bool offer_turn();

  CallInputs& inputs;
  Team& team;
  WeightStore& weights;
  ProgramSource& programs;
  std::deque<Variable>& variables;
  // If it is set, it gets the times of each run of a program.
  std::function<void(const CompiledProgram&, const std::vector<double>& kernel_seconds)> on_run = nullptr;
  // It changes no variable of the caller's, runs nothing in TensorFlow, and stops if another thread wants a turn.
  bool is_dry = false;
  bool has_run_code = false;
  bool has_run_in_tensorflow = false;
  Turns turns{inputs, variables};
};

// Keeps its memory from one iteration of a loop to the next.
class SegmentRun : private OutputAllocator {
 public:
  SegmentRun(Segment segment, Call& call) : segment_(segment), call_(call) {}

  // Returns false if it has no program, or if that fails; nothing has changed then. It may overwrite each argument
  // that nothing else refers to.
  bool run(std::span<Value> arguments, std::span<Value> results);
  // Throws why the last run's program has failed, for a caller that has no TensorFlow to ask. A failed check is an
  // InvalidInput.
  [[noreturn]] void throw_failure() const;
  // Of the last run of a loop's program.
  Launcher::Ending ending() const { return cpu_run_ ? cpu_run_->ending() : Launcher::Ending::kFinished; }

 private:
  const Value& value_of(int input) const;
  void note_arguments();
  Dims dims_of(int output) const;
  bool try_program(const CompiledProgram* program);
  bool run_program();
  void repeat_abandoned_iterations();
  bool is_lent_by_copied_variable(const Value& value) const;
  bool is_free_variable(int input) const;

  Hold hold_input(int input) override;
  Hold hold_input_for_call(int input) override;
  void note_symbols(const Dims& symbols) override { symbols_ = symbols; }
  void* allocate(int output, DType /*type*/) override { return allocate_on(call_.inputs.device(), output); }
  void* allocate_on_cpu(int output, DType /*type*/) override { return allocate_on(nullptr, output); }
  void* allocate_on(const Gpu* device, int output);
  void* overwrite(int output, DType type, int input) override;
  void commit() override;
  void share_input(int output, int input) override { share(output, value_of(input)); }
  void share_output(int output, int earlier) override { share(output, outputs_[earlier]); }
  bool call_host(const ir::HostCall& host, std::span<void* const> buffers, const Dims& symbols) override;
  void commit_host_calls() override;
  bool is_watching() const override { return call_.on_run || call_.inputs.is_traced(); }
  void watch(size_t kernel, const std::function<void()>& launch) override;
  bool is_cancelled() const override { return call_.inputs.is_cancelled(); }
  bool wants_turn(int64_t iterations) override { return call_.turns.is_wanted(iterations); }
  bool is_turn_overdue() const override { return call_.turns.is_overdue(); }
  void share(int output, const Value& value);

  Segment segment_;
  Call& call_;
  const CompiledProgram* program_ = nullptr;
  std::optional<CpuRun> cpu_run_;
  std::span<Value> values_;
  std::vector<ir::Argument> arguments_;
  std::vector<const void*> addresses_;
  std::vector<Value> outputs_;
  Dims symbols_;
  std::optional<HostCallValues> host_call_values_;
  std::exception_ptr error_;
  std::vector<double> kernel_seconds_;
  double watched_seconds_ = 0;
  int64_t releases_ = 0;  // Of the variables, before the last run.
  bool overwrites_ = false;
  bool has_committed_ = false;
  bool has_failed_check_ = false;
};

}  // namespace xlalite::runtime
