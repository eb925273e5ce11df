// What one cluster did, kept only while explain() or verify() looks on.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace xlalite::report {

// Any number of threads may add to a record.
class ClusterRecord {
 public:
  struct Program {
    std::vector<std::string> kernels;
    double compile_seconds;
    int64_t runs = 0;
    std::vector<double> seconds = {};
    std::vector<std::vector<double>> kernel_seconds = {};
  };

  struct Content {
    std::vector<Program> programs;
    std::map<std::string, int64_t> fallbacks;  // By reason.
    std::vector<double> seconds_in_tensorflow;
  };

  // Programs are noted in the order of their numbers.
  void note_program(std::vector<std::string> kernels, double compile_seconds);
  void note_compiled_run(int number, double seconds, std::vector<double> kernel_seconds);
  void note_fallback(const std::string& reason);
  void note_time_in_tensorflow(double seconds);

  Content content() const;

 private:
  mutable std::mutex mutex_;
  Content content_;
};

}  // namespace xlalite::report
