#include "tensorflow/api/op_times.h"

#include "xla/tsl/profiler/backends/cpu/traceme_recorder.h"

namespace xlalite::plugin {

using tsl::profiler::TraceMeRecorder;

bool begin_timing_ops() {
  constexpr int kLevelOfCheapOps = 3;
  return TraceMeRecorder::Start(kLevelOfCheapOps);
}

std::map<std::string, double> end_timing_ops() {
  std::map<std::string, double> seconds;
  for (const TraceMeRecorder::ThreadEvents& thread : TraceMeRecorder::Stop()) {
    for (const TraceMeRecorder::Event& event : thread.events) {
      if (!event.IsComplete()) continue;
      seconds[event.name.substr(0, event.name.find(':'))] +=
          1e-9 * static_cast<double>(event.end_time - event.start_time);
    }
  }
  return seconds;
}

}  // namespace xlalite::plugin
