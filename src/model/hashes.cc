#include "model/hashes.h"

#include <farmhash.h>
#include <highwayhash/sip_hash.h>

namespace xlalite::model {

uint64_t fingerprint_of(std::string_view bytes) { return util::Fingerprint64(bytes.data(), bytes.size()); }
uint64_t fingerprint_of(int64_t number) { return util::Fingerprint(static_cast<uint64_t>(number)); }

uint64_t sip_hash_of(std::string_view bytes, uint64_t first_key, uint64_t second_key) {
  const highwayhash::SipHashState::Key key = {first_key, second_key};
  return highwayhash::SipHash(key, bytes.empty() ? "" : bytes.data(), bytes.size());
}

}  // namespace xlalite::model
