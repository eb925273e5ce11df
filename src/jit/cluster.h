// One cluster at run time. It runs calls, and asks the compile thread for the programs that they lack.
#pragma once

#include <atomic>
#include <memory>

#include "base/forks.h"
#include "flags/flags.h"
#include "jit/backlog.h"
#include "jit/context.h"
#include "jit/disk_cache.h"
#include "jit/proofs.h"
#include "jit/segment_programs.h"
#include "jit/speed_check.h"
#include "report/cluster_record.h"
#include "runtime/control_flow.h"

namespace xlalite::jit {

// Where and how a call runs.
struct Environment {
  const compiler::Backend& backend;  // It must outlive the compilations that the call starts.
  runtime::ThreadPool pool = {};
  bool is_deterministic = false;  // Every call must give the same bits, so a call waits for its code.
  bool is_gpu = false;
  bool needs_proofs = false;  // The call may run only proven programs (jit/proofs.h).
};

// A cluster's name is its function's name, followed by a number.
inline std::string function_of_cluster(const std::string& name) { return name.substr(0, name.rfind('_')); }

class Cluster : public std::enable_shared_from_this<Cluster> {
 public:
  enum class Ending : uint8_t {
    kDone,
    kFallsBack,  // TensorFlow must run the cluster. No variable has changed.
    kStopped,    // It was cancelled, or TensorFlow failed in a step. The steps before that have had their effect.
  };

  struct Outcome {
    Ending ending = Ending::kFallsBack;
    bool has_run_code = false;
    bool has_run_in_tensorflow = false;  // TensorFlow has run some of its steps.
    bool lacked_code = true;
    bool has_met_rare_values = false;            // Its time then says nothing about other calls.
    std::optional<int> unproven = std::nullopt;  // A program that fits the call, but is not proven yet.
    std::string refusal = {};                    // Why a program has failed, if one has.
  };

  Cluster(Context& context, std::string name, graph::Graph function, flags::Flags flags,
          std::shared_ptr<report::ClusterRecord> record = nullptr,
          std::shared_ptr<const ops::HostShapes> origins = nullptr);

  // Whether the cluster has no program yet, and takes only tensors, so that its inputs tell which program a call needs.
  // Once it has a program, only `run` tests the guards.
  bool needs_first_program() const { return takes_only_tensors_ && segments_[0].all().empty(); }
  // Whether a program of such a cluster fits the arguments. If none does, this starts a compilation, as `run` would.
  bool has_program_for(std::span<const ir::Argument> arguments, const Environment& environment);

  // Runs one call, and asks for a program for each segment that lacks one. Unless the call falls back, the caller must
  // then commit `variables`. With lazy compilation off, the call waits for its programs, and the cluster warns once if
  // valid inputs cannot be compiled.
  Outcome run(runtime::CallInputs& inputs, const Environment& environment, std::deque<runtime::Variable>& variables,
              std::span<runtime::Value> results);
  // Does the work of a call in order to time it, but writes no variable and drops the results. Throws where TensorFlow
  // might fail. Returns false if it stopped early for another thread.
  bool run_dry(runtime::CallInputs& inputs, const runtime::ThreadPool& pool);
  // Whether it has no loops, branches, lists or steps.
  bool is_one_segment() const { return control_flow_.is_one_segment; }
  // Whether calls with equal shapes do the same work, so that their times can be compared.
  bool does_work_that_follows_from_shapes() const {
    return control_flow_.is_one_segment && !segments_[0].takes_sizes_from_values();
  }
  // Skips the program for fixed sizes, if the cluster is one segment. Call it before the first call.
  void expect_many_shapes() {
    if (control_flow_.is_one_segment) segments_[0].expect_many_shapes();
  }

  void note_time_in_tensorflow(int64_t nanoseconds);
  // Null if the cluster always runs its code once that is ready.
  SpeedCheck* speed_check() const { return speed_check_.get(); }

  Proofs& proofs() { return proofs_; }
  bool is_lazy(const Environment& environment) const {
    return flags_.enable_lazy_compilation && !environment.is_deterministic;
  }

  const std::string& name() const { return name_; }
  const graph::Graph& function() const { return function_; }
  // The function that TensorFlow runs in the place of a step. `id` is a segment's, or the complement of a single op's.
  const graph::Graph& piece(int id) const { return id < 0 ? single_ops_[~id] : segments_[id].source().function; }
  // Keeps alive the nodes of TensorFlow that the cluster's nodes came from, and knows the shapes of host calls.
  const ops::HostShapes* origins() const { return origins_.get(); }
  const flags::Flags& flags() const { return flags_; }
  // The places of the arguments that are variables which it may write, in ascending order.
  const std::vector<int>& written() const { return written_; }
  // The same for the variables that every call gathers from or scatters to.
  const std::vector<int>& sparsely_used() const { return sparsely_used_; }
  // Null unless a report is being made.
  report::ClusterRecord* record() const { return record_.get(); }

 private:
  class CallPrograms;

  // Names the twin of a segment that takes rare values (ops/core/host_calls.h), or -1 if it has none.
  struct RareValues {
    int segment = -1;
    std::atomic<int> runs_left = 0;  // So many more runs go straight to the twin.
  };

  void add_segments_for_rare_values();
  void note_loss(const std::string& reason);
  bool ask_for_program(int id, std::span<const ir::Argument> arguments, const Environment& environment, bool is_needed);
  void note_urgency(int64_t nanoseconds);
  void start_compiling(const Environment& environment);
  void work_off_backlog(const Environment& environment, const std::atomic<bool>& cancelled);
  std::string why_no_program(const SegmentPrograms& segment, std::span<const ir::Argument> arguments) const;
  void compile(const Backlog::Miss& miss, const Environment& environment, const std::atomic<bool>& cancelled);
  bool try_compile(const Backlog::Miss& miss, const Environment& environment, const std::atomic<bool>& cancelled,
                   bool may_starve);
  bool load(const Backlog::Miss& miss, const Environment& environment);
  SegmentPrograms::Options options_for(int id, const Environment& environment, std::optional<DiskCache>& disk);
  void count(const SegmentPrograms& segment, runtime::CompiledProgram::Source source) const;
  void name_for_perf(const runtime::Executable& executable) const;

  Context& context_;
  std::string name_;
  graph::Graph function_;
  flags::Flags flags_;
  std::shared_ptr<report::ClusterRecord> record_;
  runtime::ControlFlow control_flow_;
  std::deque<SegmentPrograms> segments_;
  std::deque<RareValues> rare_values_;
  std::vector<graph::Graph> single_ops_;
  std::shared_ptr<const ops::HostShapes> origins_;
  std::vector<int> written_;
  std::vector<int> sparsely_used_;
  size_t result_count_;
  bool takes_only_tensors_;
  std::unique_ptr<SpeedCheck> speed_check_;
  Proofs proofs_;

  std::atomic<bool> is_compiling_ = false;
  std::atomic<Clock::Time> contended_until_ = Clock::Time();
  bool has_warned_ = false;
  bool has_lost_ = false;
  std::shared_ptr<std::atomic<int64_t>> nanoseconds_in_tensorflow_ = std::make_shared<std::atomic<int64_t>>();
  Mutex mutex_;
  Backlog backlog_;
  std::atomic<int> program_count_ = 0;
};

}  // namespace xlalite::jit
