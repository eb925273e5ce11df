// The hash functions that TensorFlow's ops use. They come from FarmHash and HighwayHash.
#pragma once

#include <cstdint>
#include <string_view>

namespace xlalite::model {

uint64_t fingerprint_of(std::string_view bytes);
uint64_t fingerprint_of(int64_t number);
uint64_t sip_hash_of(std::string_view bytes, uint64_t first_key, uint64_t second_key);

}  // namespace xlalite::model
