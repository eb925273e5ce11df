#include "base/scanner.h"

#include <cctype>
#include <iomanip>
#include <sstream>

namespace xlalite {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_name_part(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '.'; }

size_t token_length(std::string_view rest) {
  size_t end = 1;
  if (rest[0] == '"') {
    while (end < rest.size() && rest[end] != '"') end += rest[end] == '\\' ? 2 : 1;
    return end + 1;
  }
  if (!is_name_part(rest[0])) return 1;
  const auto is_exponent_sign = [&] {
    return is_digit(rest[0]) && rest[end - 1] == 'e' && (rest[end] == '-' || rest[end] == '+');
  };
  while (end < rest.size() && (is_name_part(rest[end]) || is_exponent_sign())) ++end;
  return end;
}

// A line ends in LF, CR LF or CR.
int64_t line_ends_in(std::string_view content) {
  int64_t ends = 0;
  char previous = 0;
  for (const char letter : content) {
    if (letter == '\r' || (letter == '\n' && previous != '\r')) ++ends;
    previous = letter;
  }
  return ends;
}

}  // namespace

void Scanner::skip_space() {
  while (at_ < source_.size()) {
    if (source_[at_] == '#') {
      at_ = std::min(source_.find_first_of("\r\n", at_), source_.size());
    } else if (std::isspace(static_cast<unsigned char>(source_[at_])) != 0) {
      ++at_;
    } else if (source_.substr(at_).starts_with(kByteOrderMark)) {  // Files that were joined have one each.
      at_ += kByteOrderMark.size();
    } else {
      return;
    }
  }
}

std::string_view Scanner::peek() {
  skip_space();
  const std::string_view rest = source_.substr(at_);
  if (rest.empty()) return rest;
  const size_t length = token_length(rest);
  if (length > rest.size()) fail("a quote is not closed");
  return rest.substr(0, length);
}

std::string_view Scanner::next() {
  const std::string_view token = peek();
  if (token.empty()) fail("the text ends too early");
  at_ += token.size();
  return token;
}

bool Scanner::accept(std::string_view token) {
  if (peek() != token) return false;
  next();
  return true;
}

void Scanner::expect(std::string_view token) {
  if (!accept(token)) fail(text("expected '{}', found '{}'", token, peek()));
}

bool Scanner::at_number() { return !at_end() && is_digit(peek()[0]); }

std::string Scanner::name() {
  std::string token(next());
  if (token[0] == '"') {
    std::istringstream(token) >> std::quoted(token);
  } else if (!is_name_part(token[0]) || is_digit(token[0])) {
    fail(text("expected a name, found '{}'", token));
  }
  return token;
}

Scalar Scanner::scalar(DType type) {
  std::string word = accept("-") ? "-" : "";
  word += next();
  try {
    return Scalar::parse(type, word);
  } catch (const InvalidInput& error) {
    fail(error.what());
  }
}

DType Scanner::dtype() {
  const std::string_view word = next();
  const std::optional<DType> type = dtype_named(word);
  if (!type) fail(text("'{}' is no element type", word));
  return *type;
}

Literal Scanner::literal() {
  const DType type = dtype();
  const Dims dims = list("[", "]", [&] { return integer(); });
  const std::vector<Scalar> elements = list("{", "}", [&] { return scalar(type); });
  const bool is_negative = std::ranges::any_of(dims, [](int64_t dim) { return dim < 0; });
  if (!is_real(type) || is_negative || element_count(dims) != std::ssize(elements)) {
    fail(text("{} values do not make a {}[{}]", elements.size(), type, join(dims)));
  }
  Literal result(type, dims);
  for (int64_t i = 0; i < result.size(); ++i) result.set(i, elements[i]);
  return result;
}

void Scanner::fail(std::string_view problem) const {
  // In UTF-16, the first letter after the byte order mark has a zero byte.
  if (source_.substr(0, 4).find('\0') != std::string_view::npos) throw InvalidInput("it is not UTF-8 text");
  throw InvalidInput("line {}: {}", 1 + line_ends_in(source_.substr(0, at_)), problem);
}

std::string_view without_byte_order_mark(std::string_view content) {
  return content.substr(content.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

std::string quoted_text(std::string_view content) { return (std::ostringstream() << std::quoted(content)).str(); }

std::string quoted_if_needed(std::string_view name) {
  const bool is_bare = !name.empty() && !is_digit(name[0]) && std::ranges::all_of(name, is_name_part);
  return is_bare ? std::string(name) : quoted_text(name);
}

}  // namespace xlalite
