#include "model/weights.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <fstream>
#include <system_error>

#include "runtime/pool.h"

namespace xlalite::model {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

// Each step is a bijection, so any one changed word shows. Hash itself takes ten times as long, and the library may
// depend on no other.
Hash checksum_of(std::string_view bytes) {
  std::array<uint64_t, runtime::kAlignment / sizeof(uint64_t)> lanes = {};
  for (size_t at = 0; at + sizeof(lanes) <= bytes.size(); at += sizeof(lanes)) {
#pragma GCC unroll 8
    for (size_t lane = 0; lane < lanes.size(); ++lane) {
      uint64_t word = 0;
      std::memcpy(&word, &bytes[at + lane * sizeof(word)], sizeof(word));
      lanes[lane] = std::rotl((lanes[lane] ^ word) * 0x9e3779b97f4a7c15, 29) + 1;
    }
  }
  return Hash::of(lanes);
}

}  // namespace

WeightsHeader write_weights(const std::string& path, std::span<const std::string_view> weights, const Hash& code,
                            std::vector<uint64_t>& offsets) {
  WeightsHeader header{.code = code};
  std::ofstream file(path, std::ios::binary);
  const auto append = [&](std::string_view bytes) {
    file << bytes << std::string(runtime::aligned(bytes.size()) - bytes.size(), '\0');
    header.bytes += runtime::aligned(bytes.size());
  };
  const std::string_view front(reinterpret_cast<const char*>(&header), sizeof(header));
  append(front);
  for (const std::string_view weight : weights) {
    offsets.push_back(header.bytes);
    append(weight);
  }
  if (file.flush()) header.checksum = MappedFile(path).checksum();
  if (!(file.seekp(0) << front << std::flush)) throw InvalidInput("cannot write the weights: {}", last_error());
  return header;
}

MappedFile::MappedFile(const std::string& path) : path_(path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);  // A pipe would wait for its writer.
  if (file < 0) throw BadWeights("cannot open the weights {}: {}", path, last_error());
  struct stat facts = {};
  const bool has_header = fstat(file, &facts) == 0 && S_ISREG(facts.st_mode) &&
                          std::cmp_greater_equal(facts.st_size, sizeof(WeightsHeader));
  void* data = has_header ? mmap(nullptr, facts.st_size, PROT_READ, MAP_PRIVATE, file, 0) : nullptr;
  const std::string problem = last_error();
  close(file);
  if (!has_header) throw BadWeights("{} is no file of weights", path);
  if (data == MAP_FAILED) throw BadWeights("cannot map the weights {}: {}", path, problem);
  bytes_ = {static_cast<const char*>(data), static_cast<size_t>(facts.st_size)};
}

MappedFile::~MappedFile() { munmap(const_cast<char*>(bytes_.data()), bytes_.size()); }

Hash MappedFile::checksum() const {
  constexpr size_t kPiece = 4 << 20;
  Hash all;
  for (size_t at = 0; at < bytes_.size(); at += kPiece) {
    const std::string_view piece = bytes_.substr(at, kPiece);
    all.add(checksum_of(piece.substr(at == 0 ? std::min(runtime::aligned(sizeof(WeightsHeader)), piece.size()) : 0)));
    madvise(const_cast<char*>(piece.data()), piece.size(), MADV_DONTNEED);
  }
  return all;
}

void MappedFile::require(const WeightsHeader& wanted, bool tests_checksum) const {
  WeightsHeader found;
  bytes_.copy(reinterpret_cast<char*>(&found), sizeof(found));
  if (found.magic != wanted.magic) throw BadWeights("{} is no file of weights", path_);
  if (found.version != wanted.version)
    throw BadWeights("the weights {} have format {}, and this library reads format {}", path_, found.version,
                     wanted.version);
  if (found != wanted) throw BadWeights("the weights {} are from another export than this library", path_);
  if (bytes_.size() != wanted.bytes)
    throw BadWeights("the weights {} are damaged: they have {} bytes, and not {}", path_, bytes_.size(), wanted.bytes);
  if (tests_checksum && checksum() != wanted.checksum)
    throw BadWeights("the weights {} are damaged: their checksum is wrong", path_);
}

}  // namespace xlalite::model
