// The core reports errors as exceptions. The plug-in catches all of them at its border.
#pragma once

#include <stdexcept>

#include "base/text.h"

namespace xlalite {

class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(fmt::format_string<const Args&...> pattern, const Args&... arguments)
      : std::runtime_error(format_arguments(pattern, fmt::make_format_args(arguments...))) {}
};

// The user's mistake: a bad flag, bad text, or op arguments that TensorFlow rejects too.
class InvalidInput : public Error {
  using Error::Error;
};

// Valid, but past what the compiler handles.
class Unsupported : public Error {
  using Error::Error;
};

// Our mistake.
class InternalError : public Error {
  using Error::Error;
};

template <typename... Args>
void ensure(bool holds, fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  if (!holds) throw InternalError(pattern, arguments...);
}

}  // namespace xlalite
