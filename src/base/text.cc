#define FMT_HEADER_ONLY
#include "base/text.h"

#include <fmt/format.h>

#include <cctype>
#include <numeric>
#include <utility>

namespace xlalite {
namespace {

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replace = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replace, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string lower_case(std::string_view word) {
  std::string lowered(word);
  for (char& letter : lowered) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lowered;
}

std::string_view trimmed(std::string_view word) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = word.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return word.substr(first, word.find_last_not_of(kSpace) - first + 1);
}

std::string nearest_spelling(std::string_view word, const std::vector<std::string_view>& candidates) {
  const std::string lowered = lower_case(word);
  const auto distance = [&](std::string_view candidate) { return edit_distance(lowered, lower_case(candidate)); };
  return std::string(std::ranges::min(candidates, {}, distance));
}

}  // namespace xlalite
