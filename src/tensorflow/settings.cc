#include "tensorflow/settings.h"

#include <mutex>
#include <unordered_map>

#include "base/text.h"

namespace xlalite::plugin {
namespace {

struct State {
  std::mutex mutex;
  std::shared_ptr<const Settings> settings;
  std::unordered_map<std::string, int> calls;
};

State& state() {
  static auto& state = *new State;
  return state;
}

}  // namespace

std::shared_ptr<const Settings> current_settings() {
  const std::scoped_lock lock(state().mutex);
  return state().settings;
}

void set_settings(std::shared_ptr<const Settings> settings) {
  const std::scoped_lock lock(state().mutex);
  state().settings = std::move(settings);
}

std::string name_call(const std::string& function) {
  const std::scoped_lock lock(state().mutex);
  return text("{}_{}", function, state().calls[function]++);
}

}  // namespace xlalite::plugin
