#include "tensorflow/api/op_times.h"

#include <chrono>

#include "xla/tsl/profiler/backends/cpu/traceme_recorder.h"

namespace xlalite::plugin {

using tsl::profiler::TraceMeRecorder;

bool begin_timing_ops() {
  constexpr int kLevelOfCheapOps = 3;
  return TraceMeRecorder::Start(kLevelOfCheapOps);
}

// An asynchronous op's own event covers only its start. The executor marks both of its ends, each with the op's name.
std::map<std::string, double> end_timing_ops() {
  constexpr std::string_view kStart = "ExecutorState::ProcessAsync::Start#name=";
  constexpr std::string_view kDone = "ExecutorState::ProcessAsync::Done#name=";
  struct Ends {
    int64_t unfinished = 0;
    uint64_t nanoseconds = 0;  // The sum of the ends less that of the starts, which may wrap meanwhile.
  };
  std::map<std::string, double> seconds;
  std::map<std::string, Ends> asynchronous;
  const int64_t now = std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  for (const TraceMeRecorder::ThreadEvents& thread : TraceMeRecorder::Stop()) {
    for (const TraceMeRecorder::Event& event : thread.events) {
      if (!event.IsComplete()) continue;
      const bool is_start = event.name.starts_with(kStart);
      if (is_start || event.name.starts_with(kDone)) {
        const size_t name = (is_start ? kStart : kDone).size();
        Ends& ends = asynchronous[event.name.substr(name, event.name.find_first_of(",#", name) - name)];
        ends.unfinished += is_start ? 1 : -1;
        ends.nanoseconds += is_start ? -event.start_time : event.start_time;
      } else {
        seconds[event.name.substr(0, event.name.find(':'))] +=
            1e-9 * static_cast<double>(event.end_time - event.start_time);
      }
    }
  }
  // The last op lets the call return before the mark of its end is written, so that mark may be missing.
  for (const auto& [name, ends] : asynchronous) {
    if (ends.unfinished >= 0) seconds[name] = 1e-9 * static_cast<double>(ends.nanoseconds + ends.unfinished * now);
  }
  return seconds;
}

}  // namespace xlalite::plugin
