#include "report/cluster_record.h"

namespace xlalite::report {
namespace {

// Enough for a steady median. A cluster in a loop may run millions of times.
constexpr size_t kMostSamples = 100;
constexpr size_t kMostReasons = 16;

}  // namespace

void ClusterRecord::note_program(std::vector<std::string> kernels, double compile_seconds) {
  const std::scoped_lock lock(mutex_);
  content_.programs.push_back({std::move(kernels), compile_seconds});
}

void ClusterRecord::note_compiled_run(int number, double seconds, std::vector<double> kernel_seconds) {
  const std::scoped_lock lock(mutex_);
  Program& program = content_.programs.at(number);
  ++program.runs;
  if (program.seconds.size() == kMostSamples) return;
  program.seconds.push_back(seconds);
  program.kernel_seconds.push_back(std::move(kernel_seconds));
}

void ClusterRecord::note_fallback(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  auto& fallbacks = content_.fallbacks;
  ++fallbacks[fallbacks.size() < kMostReasons || fallbacks.contains(reason) ? reason : "other reasons"];
}

void ClusterRecord::note_time_in_tensorflow(double seconds) {
  const std::scoped_lock lock(mutex_);
  if (content_.seconds_in_tensorflow.size() < kMostSamples) content_.seconds_in_tensorflow.push_back(seconds);
}

ClusterRecord::Content ClusterRecord::content() const {
  const std::scoped_lock lock(mutex_);
  return content_;
}

}  // namespace xlalite::report
