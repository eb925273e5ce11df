// What the plug-in's C functions share.
#pragma once

#include <nlohmann/json.hpp>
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

// Names of ops are the user's, and need not be UTF-8.
inline const char* json_for_caller(const nlohmann::json& content) {
  return for_caller(content.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

}  // namespace xlalite::plugin
