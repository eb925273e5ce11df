// Warnings, on the standard error stream.
#pragma once

#include <string>
#include <string_view>

namespace xlalite {

void warn(std::string_view message);
// The same, unless the process has had this message.
void warn_once(const std::string& message);

}  // namespace xlalite
