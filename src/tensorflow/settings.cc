#include "tensorflow/settings.h"

#include "base/text.h"

namespace xlalite::plugin {

void SettingsTable::enable(flags::Flags flags) {
  Settings settings{std::move(flags)};
  const std::scoped_lock lock(mutex_);
  // Fuel is spent over the whole process, until another amount is set.
  if (latest_ && latest_->flags.clustering_fuel == settings.flags.clustering_fuel)
    settings.fuel_spent = latest_->fuel_spent;
  latest_ = std::make_shared<const Settings>(std::move(settings));
  is_enabled_ = true;
}

void SettingsTable::disable() {
  const std::scoped_lock lock(mutex_);
  is_enabled_ = false;
}

flags::Flags SettingsTable::latest_flags() const {
  const std::scoped_lock lock(mutex_);
  return latest_ ? latest_->flags : flags::from_environment();
}

std::shared_ptr<const Settings> SettingsTable::of_function(const std::string& function) const {
  const std::scoped_lock lock(mutex_);
  if (const auto trial = trials_.find(function); trial != trials_.end()) return trial->second;
  return is_enabled_ ? latest_ : nullptr;
}

void SettingsTable::begin_trial(const std::string& function, flags::Flags flags) {
  const std::scoped_lock lock(mutex_);
  trials_[function] = std::make_shared<const Settings>(
      Settings{.flags = std::move(flags), .record = std::make_shared<report::GraphRecord>()});
}

void SettingsTable::end_trial(const std::string& function) {
  const std::scoped_lock lock(mutex_);
  trials_.erase(function);
}

std::shared_ptr<report::ClusterRecord> SettingsTable::record_for(const std::string& cluster) const {
  const std::scoped_lock lock(mutex_);
  for (const auto& [function, settings] : trials_) {
    if (auto record = settings->record->cluster(cluster)) return record;
  }
  return nullptr;
}

std::string SettingsTable::name_call(const std::string& function) {
  const std::scoped_lock lock(mutex_);
  return text("{}_{}", function, calls_[function]++);
}

}  // namespace xlalite::plugin
