// What enable() and disable() set, for the graphs that are first run after them; and trials, in which one
// function gets settings of its own and a record.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <unordered_map>

#include "flags/flags.h"
#include "report/graph_record.h"

namespace xlalite::plugin {

struct Settings {
  flags::Flags flags;
  std::shared_ptr<std::atomic<int64_t>> fuel_spent = std::make_shared<std::atomic<int64_t>>();
  std::shared_ptr<report::GraphRecord> record = nullptr;
};

// Any number of threads may use one.
class SettingsTable {
 public:
  void enable(flags::Flags flags);
  void disable();
  // Those of the latest enable(), which outlast disable(); before it, those of the environment.
  flags::Flags latest_flags() const;
  // Null if xlalite is off for the function of this name.
  std::shared_ptr<const Settings> of_function(const std::string& function) const;

  void begin_trial(const std::string& function, flags::Flags flags);
  void end_trial(const std::string& function);
  // Null if the cluster belongs to no trial.
  std::shared_ptr<report::ClusterRecord> record_for(const std::string& cluster) const;

  // The function's name, and how many clusters had that function before.
  std::string name_call(const std::string& function);

 private:
  mutable std::mutex mutex_;
  bool is_enabled_ = false;
  std::shared_ptr<const Settings> latest_;
  std::unordered_map<std::string, std::shared_ptr<const Settings>> trials_;
  std::unordered_map<std::string, int> calls_;
};

}  // namespace xlalite::plugin
