#include "base/log.h"

#include <cstdio>
#include <mutex>
#include <set>

#include "base/text.h"

namespace xlalite {

void warn(std::string_view message) { std::fputs(text("xlalite: {}\n", message).c_str(), stderr); }

void warn_once(const std::string& message) {
  static auto& mutex = *new std::mutex;
  static auto& given = *new std::set<std::string>;
  const std::scoped_lock lock(mutex);
  if (given.insert(message).second) warn(message);
}

}  // namespace xlalite
