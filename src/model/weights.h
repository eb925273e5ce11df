// The file of an export's weights: a header, and then the elements of each weight, at a multiple of 64 bytes.
#pragma once

#include <span>

#include "base/error.h"
#include "base/hash.h"

namespace xlalite::model {

struct WeightsHeader {
  static constexpr uint64_t kMagic = 0x57'45'54'49'4c'41'4c'58;  // XLALITEW
  static constexpr uint64_t kVersion = 1;

  bool operator==(const WeightsHeader&) const = default;

  uint64_t magic = kMagic;
  uint64_t version = kVersion;
  uint64_t bytes = 0;  // Of the file.
  Hash checksum = {};  // Of all that follows the header.
  Hash code = {};      // Of the library that the file belongs to.
};

class BadWeights : public Error {
  using Error::Error;
};

// Returns the header, and appends where each weight starts.
WeightsHeader write_weights(const std::string& path, std::span<const std::string_view> weights, const Hash& code,
                            std::vector<uint64_t>& offsets);

class MappedFile {
 public:
  // Throws BadWeights.
  explicit MappedFile(const std::string& path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::string_view bytes() const { return bytes_; }
  // Throws BadWeights. A checksum has to touch each page, but leaves none in the process.
  void require(const WeightsHeader& wanted, bool tests_checksum) const;
  Hash checksum() const;

 private:
  std::string path_;
  std::string_view bytes_;
};

}  // namespace xlalite::model
