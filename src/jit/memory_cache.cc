#include "jit/memory_cache.h"

#include <algorithm>

namespace xlalite::jit {

std::optional<std::string> MemoryCache::read(const Hash& key) {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(key);
  return found == entries_.end() ? std::nullopt : std::optional(found->second.content);
}

void MemoryCache::touch(const Hash& key) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = entries_.find(key); found != entries_.end()) found->second.last_use = ++uses_;
}

void MemoryCache::write(const Hash& key, std::string_view content) {
  if (content.size() > most_bytes_) return;
  const std::scoped_lock lock(mutex_);
  Entry& entry = entries_[key];
  bytes_ += content.size() - entry.content.size();
  entry = {std::string(content), ++uses_};
  while (bytes_ > most_bytes_) {
    const auto oldest = std::ranges::min_element(entries_, {}, [](const auto& one) { return one.second.last_use; });
    bytes_ -= oldest->second.content.size();
    entries_.erase(oldest);
  }
}

void MemoryCache::clear() {
  const std::scoped_lock lock(mutex_);
  entries_.clear();
  bytes_ = 0;
}

}  // namespace xlalite::jit
