// What enable() and disable() set, for the graphs that are first run after them.
#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "flags/flags.h"

namespace xlalite::plugin {

struct Settings {
  flags::Flags flags;
  std::shared_ptr<std::atomic<int64_t>> fuel_spent;
};

// Null while xlalite is off.
std::shared_ptr<const Settings> current_settings();
void set_settings(std::shared_ptr<const Settings> settings);

// The function's name, and how many clusters had that function before.
std::string name_call(const std::string& function);

}  // namespace xlalite::plugin
