// What the plug-in's C functions share.
#pragma once

#include <string>

#pragma GCC visibility push(default)
#include "xlalite.h"
#pragma GCC visibility pop

#define XLALITE_EXPORT extern "C" __attribute__((visibility("default")))

namespace xlalite::plugin {

// Lasts until the thread's next call.
inline const char* for_caller(std::string content) {
  thread_local std::string kept;
  kept = std::move(content);
  return kept.c_str();
}

}  // namespace xlalite::plugin
