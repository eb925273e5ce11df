#include "tensorflow/settings.h"

#include <mutex>
#include <unordered_map>

#include "base/text.h"

namespace xlalite::plugin {
namespace {

struct State {
  std::mutex mutex;
  std::shared_ptr<const Settings> settings;
  std::unordered_map<std::string, std::shared_ptr<const Settings>> trials;
  std::unordered_map<std::string, int> calls;
};

State& state() {
  static auto& state = *new State;
  return state;
}

}  // namespace

std::shared_ptr<const Settings> settings_for(const std::string& function) {
  const std::scoped_lock lock(state().mutex);
  const auto trial = state().trials.find(function);
  return trial == state().trials.end() ? state().settings : trial->second;
}

void set_settings(std::shared_ptr<const Settings> settings) {
  const std::scoped_lock lock(state().mutex);
  state().settings = std::move(settings);
}

void begin_trial(const std::string& function, std::shared_ptr<const Settings> settings) {
  const std::scoped_lock lock(state().mutex);
  state().trials[function] = std::move(settings);
}

void end_trial(const std::string& function) {
  const std::scoped_lock lock(state().mutex);
  state().trials.erase(function);
}

std::shared_ptr<runtime::ClusterRecord> record_for(const std::string& cluster) {
  const std::scoped_lock lock(state().mutex);
  for (const auto& [function, settings] : state().trials) {
    if (auto record = settings->record->cluster(cluster)) return record;
  }
  return nullptr;
}

std::string name_call(const std::string& function) {
  const std::scoped_lock lock(state().mutex);
  return text("{}_{}", function, state().calls[function]++);
}

}  // namespace xlalite::plugin
