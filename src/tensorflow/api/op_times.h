// The time of each op that TensorFlow runs, from the recorder behind its profiler.
#pragma once

#include <map>
#include <string>

namespace xlalite::plugin {

// False if the profiler is in use.
bool begin_timing_ops();
// The seconds for each name. Other events than ops are among them.
std::map<std::string, double> end_timing_ops();

}  // namespace xlalite::plugin
