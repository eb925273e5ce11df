// One cluster at run time. It runs calls, and has the compile thread make the programs that they lack.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "flags/flags.h"
#include "jit/placeholder_arguments.h"
#include "jit/speed_check.h"
#include "runtime/control_flow.h"

namespace xlalite::runtime {

class Cluster : public std::enable_shared_from_this<Cluster> {
 public:
  static constexpr int kNoProgram = -1;

  enum class Ending : uint8_t { kDone, kNoCode, kRefused };

  Cluster(std::string name, graph::Graph function, flags::Flags flags, std::shared_ptr<ClusterRecord> record = nullptr);

  // The one cluster of this name, for as long as anything holds it.
  static std::shared_ptr<Cluster> named(const std::string& name, const std::function<std::shared_ptr<Cluster>()>& make);

  // Whether its inputs alone tell which program a call needs, and it has none yet. Later, `run` tests the guards once.
  bool needs_key() const { return has_keys_ && flow_.only_segment()->program_count() == 0; }
  // For such a cluster, the number of that program. If there is none, this starts a compilation, as `run` does.
  int key_for(std::span<const ops::Argument> arguments, const Host& host);

  // Unless it is done, TensorFlow must run the cluster; no variable has changed then. Otherwise the host commits
  // `variables`. A segment that lacks a program gets one, within the limits. With lazy compilation off the call waits
  // for that, and the cluster warns once if it fails where TensorFlow would not.
  Ending run(const Host& host, const ThreadPool& pool, std::deque<Variable>& variables, std::span<Value> results);
  // Does the work of that call, short of writing to variables, and drops the results. It is for timing, and
  // throws where TensorFlow might fail.
  void run_dry(const Host& host, const ThreadPool& pool) const;
  // If not, two calls with equal shapes may take any two times.
  bool does_work_that_follows_from_shapes() const {
    return flow_.only_segment() != nullptr && !flow_.only_segment()->takes_sizes_from_values();
  }
  // Before the first call: makes no program for fixed sizes, unless it has loops, branches or lists.
  void expect_many_shapes() {
    if (Segment* segment = flow_.only_segment()) segment->expect_many_shapes();
  }

  void note_time_in_tensorflow(int64_t nanoseconds);
  // Null if it runs its code whenever that is ready.
  Race* race() const { return race_.get(); }

  const std::string& name() const { return name_; }
  const graph::Graph& function() const { return function_; }
  const flags::Flags& flags() const { return flags_; }
  // The places of the variables that it may write, ascending.
  const std::vector<int>& written() const { return written_; }
  // Null unless a report is being made.
  ClusterRecord* record() const { return record_.get(); }

 private:
  bool ask_for_program(Segment& segment, std::span<const ops::Argument> arguments, const Host& host);
  std::string why_no_program(const Segment& segment, std::span<const ops::Argument> arguments) const;
  void compile(Segment& segment, const std::vector<ops::Example>& examples, bool is_deterministic,
               const std::optional<gpu::Target>& gpu, const std::atomic<bool>& cancelled);
  void announce(const Program& program) const;
  void rehearse(const StandIns& stand_ins, const std::atomic<bool>& cancelled) noexcept;

  std::string name_;
  graph::Graph function_;
  flags::Flags flags_;
  std::shared_ptr<ClusterRecord> record_;
  Flow flow_;
  std::vector<int> written_;
  bool has_keys_;
  std::unique_ptr<Race> race_;

  std::atomic<bool> is_compiling_ = false;
  bool has_warned_ = false;
  std::shared_ptr<std::atomic<int64_t>> nanoseconds_in_tensorflow_ = std::make_shared<std::atomic<int64_t>>();
  std::mutex mutex_;
  // These belong to the compile thread.
  int program_count_ = 0;
  // For compiled programs and for those from disk: how many each segment has, and the most of any.
  std::array<std::map<const Segment*, int>, 2> counts_;
  std::array<int, 2> most_of_a_segment_ = {};
};

}  // namespace xlalite::runtime
