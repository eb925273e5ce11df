// A program as bytes. The form may change with every build, since the build is part of each entry's key.
#pragma once

#include "runtime/program.h"

namespace xlalite::runtime {

struct CacheEntry {
  Hash origin;  // Of the call that it was planned for.
  Signature signature;
  Image image;
  cpu::Objects objects;
};

std::string encode(CacheEntry entry);
// Throws Error.
CacheEntry decode(std::string_view bytes);

}  // namespace xlalite::runtime
