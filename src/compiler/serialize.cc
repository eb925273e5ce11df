#include "compiler/serialize.h"

#include "runtime/archive.h"

namespace xlalite::compiler {

XLALITE_FIELDS(CacheEntry, origin, signature, layout, objects)

std::string encode(CacheEntry entry) { return runtime::encoded(entry); }

CacheEntry decode(std::string_view bytes) { return runtime::Reader(bytes).read<CacheEntry>(); }

}  // namespace xlalite::compiler
