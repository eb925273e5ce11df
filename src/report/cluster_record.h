// What one cluster did, kept only while explain() or verify() looks on.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/forks.h"
#include "base/phases.h"

namespace xlalite::report {

// Any number of threads may add to a record.
class ClusterRecord {
 public:
  struct CompiledProgram {
    std::vector<std::string> kernels;
    double compile_seconds;
    int64_t runs = 0;
    std::vector<double> kernel_seconds = {};
  };

  struct HostCall {
    std::string op;
    std::string reason;
    double seconds = 0;
  };

  // Its times are totals.
  struct Content {
    std::vector<CompiledProgram> programs;
    std::map<std::string, int64_t> fallbacks;    // By reason.
    std::map<std::string, HostCall> host_calls;  // By the path of their node.
    double seconds = 0;
    double seconds_in_tensorflow = 0;
  };

  // Programs are noted in the order of their numbers.
  void note_program(std::vector<std::string> kernels, double compile_seconds);
  void note_compiled_run(int number, const std::vector<double>& kernel_seconds);
  void note_host_call(const std::string& path, const HostCall& call);
  void note_call(double seconds);
  void note_fallback(const std::string& reason);
  void note_time_in_tensorflow(double seconds);

  Content content() const;

  PhaseTimes setup_phases;
  PhaseTimes compile_phases;

 private:
  mutable Mutex mutex_;
  Content content_;
};

}  // namespace xlalite::report
