// Finds an object by the hash of its content, for as long as anything else holds it.
#pragma once

#include <memory>
#include <mutex>

#include "base/hash.h"

namespace xlalite {

template <typename T>
class WeakCache {
 public:
  std::shared_ptr<T> find(const Hash& key) {
    return find_or_make(key, [] { return nullptr; });
  }

  // Other threads wait while `make` runs, so nothing is made twice.
  std::shared_ptr<T> find_or_make(const Hash& key, const auto& make) {
    const std::scoped_lock lock(mutex_);
    if (entries_.size() > 2 * size_after_sweep_) {
      std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
      size_after_sweep_ = entries_.size();
    }
    std::shared_ptr<T> object = entries_[key].lock();
    if (!object) entries_[key] = object = make();
    return object;
  }

 private:
  std::mutex mutex_;
  HashMap<std::weak_ptr<T>> entries_;
  size_t size_after_sweep_ = 0;
};

}  // namespace xlalite
