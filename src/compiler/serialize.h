// A program as bytes. The form may change with every build, since the build is part of each entry's key.
#pragma once

#include "compiler/backend.h"
#include "runtime/compiled_program.h"

namespace xlalite::compiler {

struct CacheEntry {
  Hash origin;  // Of the call that it was planned for.
  runtime::Signature signature;
  runtime::ProgramLayout layout;
  Objects objects;
};

std::string encode(CacheEntry entry);
// Throws Error.
CacheEntry decode(std::string_view bytes);

}  // namespace xlalite::compiler
