#include "report/cluster_record.h"

#include "base/json.h"

namespace xlalite::runtime {
namespace {

// Enough for a steady median. A cluster in a loop may run millions of times.
constexpr size_t kMostSamples = 100;
constexpr size_t kMostReasons = 16;

std::string json_numbers(const std::vector<double>& numbers) { return text("[{}]", join(numbers)); }

}  // namespace

void ClusterRecord::note_program(std::vector<std::string> kernels, double compile_seconds) {
  const std::scoped_lock lock(mutex_);
  programs_.push_back({std::move(kernels), compile_seconds});
}

void ClusterRecord::note_compiled_run(int key, double seconds, std::vector<double> kernel_seconds) {
  const std::scoped_lock lock(mutex_);
  Program& program = programs_.at(key);
  ++program.runs;
  if (program.seconds.size() == kMostSamples) return;
  program.seconds.push_back(seconds);
  program.kernel_seconds.push_back(std::move(kernel_seconds));
}

void ClusterRecord::note_hand_back(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  ++hand_backs_[hand_backs_.size() < kMostReasons || hand_backs_.contains(reason) ? reason : "other reasons"];
}

void ClusterRecord::note_time_in_tensorflow(double seconds) {
  const std::scoped_lock lock(mutex_);
  if (seconds_in_tensorflow_.size() < kMostSamples) seconds_in_tensorflow_.push_back(seconds);
}

std::string ClusterRecord::to_json() const {
  const auto json_program = [](const Program& program) {
    return text(R"({{"kernels": {}, "compile_seconds": {}, "runs": {}, "seconds": {}, "kernel_seconds": {}}})",
                json_list(program.kernels, json_string), program.compile_seconds, program.runs,
                json_numbers(program.seconds), json_list(program.kernel_seconds, json_numbers));
  };
  const auto json_count = [](const auto& entry) { return text("{}: {}", json_string(entry.first), entry.second); };
  const std::scoped_lock lock(mutex_);
  return text(R"({{"programs": {}, "hand_backs": {{{}}}, "seconds_in_tensorflow": {}}})",
              json_list(programs_, json_program), join(hand_backs_, ", ", json_count),
              json_numbers(seconds_in_tensorflow_));
}

}  // namespace xlalite::runtime
