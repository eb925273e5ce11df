// Formatting and small string helpers.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <concepts>
#include <string>
#include <string_view>
#include <vector>

namespace xlalite {

// Our types print through a free function `to_text`.
template <typename T>
concept Printable = requires(const T& value) {
  { to_text(value) } -> std::convertible_to<std::string>;
};

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments);

// fmt::format, with its large headers confined to one source file.
template <typename... Args>
std::string text(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  return format_arguments(pattern, fmt::make_format_args(arguments...));
}

template <typename Range, typename Print>
std::string join(const Range& items, std::string_view separator, Print print) {
  std::string joined;
  bool first = true;
  for (const auto& item : items) {
    if (!first) joined += separator;
    joined += print(item);
    first = false;
  }
  return joined;
}

template <typename Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) { return text("{}", item); });
}

std::string lower_case(std::string_view word);
std::string_view trimmed(std::string_view word);

// The candidate that the fewest edits turn `word` into, ignoring letter case.
std::string nearest_spelling(std::string_view word, const std::vector<std::string_view>& candidates);

}  // namespace xlalite

template <xlalite::Printable T>
struct fmt::formatter<T> {
  static constexpr auto parse(format_parse_context& context) { return context.begin(); }
  static auto format(const T& value, format_context& context) {
    const std::string printed = to_text(value);
    return std::copy(printed.begin(), printed.end(), context.out());
  }
};
