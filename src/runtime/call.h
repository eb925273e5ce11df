// One call of a cluster, and the runs of its segments. The call reaches TensorFlow only through CallInputs, and the
// compiler only through ProgramSource.
#pragma once

#include "runtime/compiled_program.h"
#include "runtime/cpu_run.h"
#include "runtime/host_call_values.h"
#include "runtime/turns.h"
#include "runtime/value.h"

namespace xlalite::runtime {

// The caller's side of a call. It owns the inputs, and runs what needs TensorFlow.
class CallInputs : public SharedVariables {
 public:
  // Gives the inputs as values. Those that are handles point into `variables`.
  virtual std::vector<Value> arguments(std::deque<Variable>& variables) const = 0;
  // Null for a call on the CPU.
  virtual const Gpu* device() const { return nullptr; }
  // Keeps a weight alive and unchanged for as long as the result lives, even after the call. Gives null for any other
  // input.
  virtual Hold hold(int /*input*/) const { return nullptr; }
  // Whether the input is a variable whose elements nothing else refers to.
  virtual bool may_overwrite(int /*input*/) const { return false; }
  // Is called when a program has passed its checks. From then on, that program may write to variables.
  virtual void begin_writes() {}
  virtual bool is_cancelled() const { return false; }
  // Has TensorFlow run a piece of the cluster, and uses up the arguments. Other threads get a turn at the variables
  // meanwhile. Returns false if TensorFlow fails.
  virtual bool run_in_tensorflow(int /*piece*/, std::deque<Variable>& /*variables*/, std::span<Value> /*arguments*/,
                                 std::span<Value> /*results*/) {
    return false;
  }
  // Runs one of TensorFlow's kernels, and uses up the operands. Returns false if the kernel fails. When a program calls
  // it, operands and results that are numbers own no memory, and are valid only until the next host call.
  virtual bool call_host(int /*id*/, bool /*is_for_program*/, std::deque<Variable>& /*variables*/,
                         std::span<Value> /*operands*/, std::span<Value> /*results*/) {
    return false;
  }
  // A kernel with effects must run once, even if steps repeat a program's work. So its results are kept until a commit.
  // After a rewind, `call_host` gives the kept results again and does not run the kernel.
  virtual void commit_host_calls() {}
  virtual void rewind_host_calls() {}
  // Whether a profiler is running. Each kernel is then launched through `trace`.
  virtual bool is_traced() const { return false; }
  virtual void trace(const std::string& /*kernel*/, const std::function<void()>& launch) const { launch(); }
};

// A part of a cluster that has programs of its own. Most clusters are one segment.
struct Segment {
  int id = 0;           // Within its cluster.
  bool writes = false;  // It may write to a variable.
};

// Where a call gets its programs.
class ProgramSource {
 public:
  static constexpr int kNever = -1;

  virtual ~ProgramSource() = default;
  // Gives a program whose guards hold, and fills in the values of its symbols. Gives null if there is none.
  virtual const CompiledProgram* find(int segment, std::span<const ir::Argument> arguments, Dims& symbols) = 0;
  // Does the same after a check has failed, for a program that also takes rare values (ops/core/host_calls.h).
  virtual const CompiledProgram* find_for_rare_values(int /*segment*/, std::span<const ir::Argument> /*arguments*/,
                                                      Dims& /*symbols*/) {
    return nullptr;
  }
  // The number of programs that the segment has so far, or kNever if it will get none.
  virtual int count(int /*segment*/) const { return 0; }
  // Asks to compile a loop first, because it has run for long as steps. `can_enter` is false if its lists do not fit a
  // program, and the segments inside it are then needed instead.
  virtual void hurry(int /*segment*/, bool /*can_enter*/) {}
  virtual void note_failure(int /*segment*/, std::string_view /*reason*/) {}
  // Whether other threads have lately wanted turns from the cluster's loops.
  virtual bool is_contended() const { return false; }
};

struct Call {
  bool call_host(int id, bool is_for_program, std::span<Value> operands, std::span<Value> results);
  // Gives a turn if another thread wants one. Returns false if the call is dry, and must stop instead.
  bool offer_turn();

  CallInputs& inputs;
  Team& team;
  WeightStore& weights;
  ProgramSource& programs;
  std::deque<Variable>& variables;
  // If this is set, it gets the times of the kernels after each run of a program.
  std::function<void(const CompiledProgram&, const std::vector<double>& kernel_seconds)> on_run = nullptr;
  // A dry call is only for timing. It changes none of the caller's variables, runs nothing in TensorFlow, and stops if
  // another thread wants a turn.
  bool is_dry = false;
  bool has_run_code = false;
  bool has_run_in_tensorflow = false;
  Turns turns{inputs, variables};
};

// Runs one segment: it finds a program, allocates the outputs and updates the variables. It keeps its memory from one
// iteration of a loop to the next.
class SegmentRun : private OutputAllocator {
 public:
  SegmentRun(Segment segment, Call& call) : segment_(segment), call_(call) {}

  // Returns false if no program fits or if the program fails, and nothing has changed then. It may overwrite any
  // argument that nothing else refers to.
  bool run(std::span<Value> arguments, std::span<Value> results);
  // Throws the reason why the last run's program failed, for a caller that cannot fall back to TensorFlow. A failed
  // check is an InvalidInput.
  [[noreturn]] void throw_failure() const;
  // How the last run of a loop's program ended.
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
  int64_t releases_ = 0;  // What SharedVariables::releases gave before the last run.
  bool overwrites_ = false;
  bool has_committed_ = false;
  bool has_failed_check_ = false;
};

}  // namespace xlalite::runtime
