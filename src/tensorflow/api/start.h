// What happens as the plug-in is loaded.
#pragma once

#include <string>

namespace xlalite::plugin {

// Empty unless the process has a TensorFlow that this build does not serve. Nothing is registered with such a one.
const std::string& version_problem();

}  // namespace xlalite::plugin
