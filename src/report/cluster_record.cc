#include "report/cluster_record.h"

#include <algorithm>

namespace xlalite::report {
namespace {

constexpr size_t kMostReasons = 16;

}  // namespace

void ClusterRecord::note_program(std::vector<std::string> kernels, double compile_seconds) {
  const std::scoped_lock lock(mutex_);
  content_.programs.push_back({std::move(kernels), compile_seconds});
}

void ClusterRecord::note_compiled_run(int number, const std::vector<double>& kernel_seconds) {
  const std::scoped_lock lock(mutex_);
  CompiledProgram& program = content_.programs.at(number);
  ++program.runs;
  program.kernel_seconds.resize(kernel_seconds.size());
  std::ranges::transform(program.kernel_seconds, kernel_seconds, program.kernel_seconds.begin(), std::plus());
}

void ClusterRecord::note_host_call(const std::string& path, const HostCall& call) {
  const std::scoped_lock lock(mutex_);
  if (const auto [entry, is_new] = content_.host_calls.try_emplace(path, call); !is_new)
    entry->second.seconds += call.seconds;
}

void ClusterRecord::note_call(double seconds) {
  const std::scoped_lock lock(mutex_);
  content_.seconds += seconds;
}

void ClusterRecord::note_fallback(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  auto& fallbacks = content_.fallbacks;
  ++fallbacks[fallbacks.size() < kMostReasons || fallbacks.contains(reason) ? reason : "other reasons"];
}

void ClusterRecord::note_time_in_tensorflow(double seconds) {
  const std::scoped_lock lock(mutex_);
  content_.seconds_in_tensorflow += seconds;
}

ClusterRecord::Content ClusterRecord::content() const {
  const std::scoped_lock lock(mutex_);
  return content_;
}

}  // namespace xlalite::report
