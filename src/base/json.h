// Writing JSON, for the Python side.
#pragma once

#include <string>
#include <string_view>

#include "base/text.h"

namespace xlalite {

std::string json_string(std::string_view content);

template <typename Range, typename Print>
std::string json_list(const Range& items, Print print) {
  return "[" + join(items, ", ", print) + "]";
}

}  // namespace xlalite
