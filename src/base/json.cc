#include "base/json.h"

namespace xlalite {

std::string json_string(std::string_view content) {
  std::string quoted = "\"";
  for (const char letter : content) {
    const auto code = static_cast<unsigned char>(letter);
    quoted += code < ' ' || letter == '"' || letter == '\\' ? text("\\u{:04x}", code) : std::string(1, letter);
  }
  return quoted + '"';
}

}  // namespace xlalite
