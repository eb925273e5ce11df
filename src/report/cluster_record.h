// What one cluster did, kept only while explain() or verify() looks on.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace xlalite::runtime {

// Any number of threads may add to a record.
class ClusterRecord {
 public:
  // Programs are noted in the order of their keys.
  void note_program(std::vector<std::string> kernels, double compile_seconds);
  void note_compiled_run(int key, double seconds, std::vector<double> kernel_seconds);
  void note_hand_back(const std::string& reason);
  void note_time_in_tensorflow(double seconds);

  std::string to_json() const;

 private:
  struct Program {
    std::vector<std::string> kernels;
    double compile_seconds;
    int64_t runs = 0;
    std::vector<double> seconds = {};
    std::vector<std::vector<double>> kernel_seconds = {};
  };

  mutable std::mutex mutex_;
  std::vector<Program> programs_;
  std::map<std::string, int64_t> hand_backs_;
  std::vector<double> seconds_in_tensorflow_;
};

}  // namespace xlalite::runtime
