#include "base/hash.h"

#define XXH_INLINE_ALL  // So an export needs no other library.
#include <xxhash.h>

namespace xlalite {

void Hash::mix(uint64_t first, uint64_t second) {
  const uint64_t words[] = {low_, high_, first, second};
  const XXH128_hash_t hash = XXH3_128bits(words, sizeof(words));
  low_ = hash.low64;
  high_ = hash.high64;
}

void Hash::add_bytes(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  mix(hash.low64, hash.high64);
}

}  // namespace xlalite
