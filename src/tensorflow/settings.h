// What enable() and disable() set, for the graphs that are first run after them; and trials, in which one
// function gets settings of its own and a record.
#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "flags/flags.h"
#include "report/graph_record.h"

namespace xlalite::plugin {

struct Settings {
  flags::Flags flags;
  std::shared_ptr<std::atomic<int64_t>> fuel_spent;
  std::shared_ptr<runtime::GraphRecord> record = nullptr;
};

// Null if xlalite is off for the function of this name.
std::shared_ptr<const Settings> settings_for(const std::string& function);
void set_settings(std::shared_ptr<const Settings> settings);

void begin_trial(const std::string& function, std::shared_ptr<const Settings> settings);
void end_trial(const std::string& function);
// Null if the cluster belongs to no trial.
std::shared_ptr<runtime::ClusterRecord> record_for(const std::string& cluster);

// The function's name, and how many clusters had that function before.
std::string name_call(const std::string& function);

}  // namespace xlalite::plugin
