#include <pwd.h>
#include <unistd.h>

#include <charconv>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <ranges>
#include <sstream>

#include "base/error.h"
#include "base/scanner.h"
#include "flags/flags.h"

namespace xlalite::flags {
namespace {

constexpr std::string_view kSpace = " \t\r\n";
constexpr uintmax_t kMostFileBytes = 1 << 20;

const Flag* flag_named(std::string_view name) {
  const std::string lowered = lower_case(name);
  const auto found = std::ranges::find_if(
      table(), [&](const Flag& flag) { return flag.name == lowered || flag.short_name() == lowered; });
  return found == table().end() ? nullptr : &*found;
}

template <typename Number>
std::optional<Number> number_in(std::string_view word) {
  Number number{};
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  return error == std::errc() && end == word.data() + word.size() ? std::optional(number) : std::nullopt;
}

// The home folder of a user, or with no name that of the process. Empty if there is none.
std::string home_of(const std::string& user) {
  if (const char* home = std::getenv("HOME"); user.empty() && home != nullptr && *home != '\0') return home;
  passwd entry = {};
  passwd* found = nullptr;
  std::vector<char> strings(1 << 16);
  if (user.empty()) {
    getpwuid_r(getuid(), &entry, strings.data(), strings.size(), &found);
  } else {
    getpwnam_r(user.c_str(), &entry, strings.data(), strings.size(), &found);
  }
  return found == nullptr ? "" : found->pw_dir;
}

// As a shell does, it replaces a leading `~` or `~user`, and keeps one that names no home.
std::string with_home_expanded(std::string_view path) {
  if (!path.starts_with('~')) return std::string(path);
  const size_t end = std::min(path.find('/'), path.size());
  std::string home = home_of(std::string(path.substr(1, end - 1)));
  return home.empty() ? std::string(path) : home.append(path.substr(end));
}

class Setter {
 public:
  Setter(Flags& flags, const Flag& flag, std::string_view value)
      : flags_(flags), flag_(flag), value_(trimmed(value)), word_(lower_case(value_)) {}

  void operator()(bool Flags::* member) const {
    const std::vector<std::string_view> words = {"true", "false", "1", "0"};
    if (std::ranges::find(words, word_) == words.end()) fail_with_choices(words);
    flags_.*member = word_ == "true" || word_ == "1";
  }

  void operator()(int64_t Flags::* member) const {
    const std::optional<int64_t> number = number_in<int64_t>(word_);
    if (!number || *number < 0) fail("a whole number from 0 to 2^63 - 1");
    flags_.*member = *number;
  }

  void operator()(double Flags::* member) const {
    const std::optional<double> number = number_in<double>(word_);
    if (!number || !std::isfinite(*number)) fail("a finite number");
    flags_.*member = *number;
  }

  // The process may change its working folder later.
  void operator()(std::string Flags::* member) const {
    std::error_code error;
    flags_.*member = std::filesystem::absolute(with_home_expanded(value_), error).string();
    if (error && !value_.empty()) fail("a path; " + error.message());
  }

  void operator()(Names Flags::* member) const {
    Names& names = flags_.*member;
    names.clear();
    for (const auto part : std::views::split(value_, ',')) {
      if (const std::string_view name = trimmed({part.begin(), part.end()}); !name.empty()) names.emplace_back(name);
    }
  }

  void operator()(Precision Flags::* member) const {
    const auto* found = std::ranges::find(kPrecisionNames, word_);
    if (found == std::end(kPrecisionNames)) fail_with_choices({std::begin(kPrecisionNames), std::end(kPrecisionNames)});
    flags_.*member = static_cast<Precision>(found - kPrecisionNames);
  }

  void operator()(JitLevels Flags::* member) const {
    JitLevels& levels = flags_.*member;
    if (word_ == "fusible") {
      levels = {1, 1, true};
      flags_.ops_to_cluster = {"FUSIBLE"};
      return;
    }
    for (int level = -1; level <= 2; ++level) {
      if (word_ == text("{}", level)) {
        levels = {level, level, true};
        return;
      }
      if (word_ == text("single-gpu({})", level)) {
        levels = {level, levels.general_was_set ? levels.general : 0, levels.general_was_set};
        return;
      }
    }
    fail_with_choices({"1", "2", "0", "-1", "fusible", "single-gpu(1)", "single-gpu(2)"});
  }

 private:
  [[noreturn]] void fail(std::string_view wanted) const {
    throw InvalidInput("{} cannot be '{}': it takes {}", flag_.name, value_, wanted);
  }
  [[noreturn]] void fail_with_choices(const std::vector<std::string_view>& choices) const {
    fail(text("one of {}; did you mean '{}'?", join(choices), nearest_spelling(word_, choices)));
  }

  Flags& flags_;
  const Flag& flag_;
  std::string_view value_;
  std::string word_;
};

// Takes one value off the front. Only double quotes know escapes, as in a shell.
std::string take_value(std::string_view& rest, std::string_view name) {
  if (rest.empty() || (rest[0] != '"' && rest[0] != '\'')) {
    const std::string_view word = rest.substr(0, rest.find_first_of(kSpace));
    rest.remove_prefix(word.size());
    return std::string(word);
  }
  std::string value;
  for (size_t at = 1; at < rest.size(); ++at) {
    if (rest[at] == rest[0]) {
      rest.remove_prefix(at + 1);
      return value;
    }
    if (rest[0] == '"' && rest[at] == '\\' && at + 1 < rest.size()) ++at;
    value += rest[at];
  }
  throw InvalidInput("the quote in the value of --{} is not closed", name);
}

void set_or_switch_on(Flags& flags, std::string_view name, const std::optional<std::string>& value) {
  const Flag* flag = flag_named(name);
  if (!value && flag != nullptr && flag->type() != "bool")
    throw InvalidInput("{0} needs a value: --{0}=...", flag->name);
  set(flags, name, value.value_or("true"));
}

std::string read_flag_file(const std::filesystem::path& path) {
  std::error_code error;
  const uintmax_t bytes = std::filesystem::file_size(path, error);
  if (error) {
    throw InvalidInput("'{}' does not begin with --, and is no file of flags: {}", path.string(), error.message());
  }
  if (bytes > kMostFileBytes) throw InvalidInput("the flag file '{}' is larger than 1 MiB", path.string());
  const std::ifstream file(path);
  if (!file) throw InvalidInput("the flag file '{}' cannot be read", path.string());
  const std::string content = (std::ostringstream() << file.rdbuf()).str();
  if (content.find('\0') != std::string::npos)
    throw InvalidInput("the flag file '{}' is not UTF-8 text", path.string());
  return std::string(without_byte_order_mark(content));
}

}  // namespace

void set(Flags& flags, std::string_view name, std::string_view value) {
  const Flag* flag = flag_named(name);
  if (flag == nullptr) {
    const bool is_long = lower_case(name).starts_with("tf") || lower_case(name).starts_with("xlalite");
    std::vector<std::string_view> names;
    for (const Flag& known : table()) names.push_back(is_long ? known.name : known.short_name());
    throw InvalidInput("'{}' is no flag; did you mean '{}'?", name, nearest_spelling(name, names));
  }
  std::visit(Setter(flags, *flag, value), flag->member);
}

void parse(Flags& flags, std::string_view source, Unknown unknown) {
  for (std::string_view rest = trimmed(source); !rest.empty(); rest = trimmed(rest)) {
    if (rest.starts_with('#')) {
      rest.remove_prefix(std::min(rest.find_first_of("\r\n"), rest.size()));
      continue;
    }
    const std::string_view word = rest.substr(0, rest.find_first_of(kSpace));
    if (!word.starts_with("--")) throw InvalidInput("expected --name or --name=value, found '{}'", word);
    const std::string_view name = word.substr(2, word.find('=') - 2);
    const bool has_value = name.size() + 2 < word.size();
    rest.remove_prefix(name.size() + (has_value ? 3 : 2));
    const std::optional<std::string> value = has_value ? std::optional(take_value(rest, name)) : std::nullopt;
    if (unknown == Unknown::kIsError || flag_named(name) != nullptr) set_or_switch_on(flags, name, value);
  }
}

std::vector<std::string> take_from(Flags& flags, std::span<const char* const> arguments) {
  std::vector<std::string> others;
  for (const std::string argument : arguments) {
    const size_t equals = argument.find('=');
    const std::string name =
        argument.starts_with("--tf_") || argument.starts_with("--xlalite_") ? argument.substr(2, equals - 2) : "";
    if (flag_named(name) == nullptr) {
      others.push_back(argument);
    } else {
      set_or_switch_on(flags, name,
                       equals == std::string::npos ? std::nullopt : std::optional(argument.substr(equals + 1)));
    }
  }
  return others;
}

void parse_variable(Flags& flags, const char* variable, Unknown unknown) {
  const char* content = std::getenv(variable);
  const std::string_view source = trimmed(content == nullptr ? "" : content);
  try {
    parse(flags,
          source.empty() || source.starts_with("--") ? std::string(source) : read_flag_file(with_home_expanded(source)),
          unknown);
  } catch (const InvalidInput& error) {
    throw InvalidInput("{}: {}", variable, error.what());
  }
}

const Flags& from_environment() {
  static const Flags* const kFlags = [] {
    Flags flags;
    parse_variable(flags, "TF_XLA_FLAGS", Unknown::kIsSkipped);
    parse_variable(flags, "XLALITE_FLAGS", Unknown::kIsError);
    return new Flags(flags);
  }();
  return *kFlags;
}

std::string to_text(const Flags& flags) {
  std::vector<std::string> words;
  for (const Flag& flag : table()) {
    const std::string value = flag.value_in(flags);
    if (value != flag.value_in({})) words.push_back(text("--{}={}", flag.name, quoted_text(value)));
  }
  if (const JitLevels& levels = flags.auto_jit; levels.single_gpu != levels.general) {
    words.push_back(text("--tf_xla_auto_jit={} --tf_xla_auto_jit=single-gpu({})", levels.general, levels.single_gpu));
  }
  return join(words, " ");
}

}  // namespace xlalite::flags
