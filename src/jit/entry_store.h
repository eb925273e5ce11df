// A place for encoded programs. Any number of threads may use one.
#pragma once

#include <optional>
#include <string>

#include "base/hash.h"

namespace xlalite::jit {

class EntryStore {
 public:
  virtual ~EntryStore() = default;

  virtual std::optional<std::string> read(const Hash& key) = 0;
  // Marks the entry as used, so that others are deleted first.
  virtual void touch(const Hash& key) = 0;
  virtual void write(const Hash& key, std::string_view content) = 0;
};

}  // namespace xlalite::jit
