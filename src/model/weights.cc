#include "model/weights.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <system_error>

#include "runtime/pool.h"

namespace xlalite::model {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

class WeightsFile {
 public:
  // Without O_NONBLOCK, a pipe would wait for its writer.
  explicit WeightsFile(const std::string& path)
      : path_(path), descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (descriptor_ < 0) throw BadWeights("cannot open the weights {}: {}", path, last_error());
    if (struct stat facts = {}; fstat(descriptor_, &facts) == 0 && S_ISREG(facts.st_mode)) bytes_ = facts.st_size;
  }
  ~WeightsFile() { close(descriptor_); }
  WeightsFile(const WeightsFile&) = delete;
  WeightsFile& operator=(const WeightsFile&) = delete;

  int descriptor() const { return descriptor_; }

  void require(const WeightsHeader& wanted) const {
    WeightsHeader found{.magic = 0};
    if (bytes_ >= sizeof(found)) read({reinterpret_cast<char*>(&found), sizeof(found)}, 0);
    if (found.magic != wanted.magic) throw BadWeights("{} is no file of weights", path_);
    if (found.version != wanted.version)
      throw BadWeights("the weights {} have format {}, and this library reads format {}", path_, found.version,
                       wanted.version);
    if (found != wanted) throw BadWeights("the weights {} are from another export than this library", path_);
    if (bytes_ != wanted.bytes)
      throw BadWeights("the weights {} are damaged: they have {} bytes, and not {}", path_, bytes_, wanted.bytes);
  }

  // Copies the file to `place`, unless that is null. Returns its checksum, if it `sums`.
  Hash read_all(char* place, bool sums) const {
    constexpr size_t kPiece = 4 << 20;
    std::string buffer(place == nullptr ? std::min(kPiece, bytes_) : 0, '\0');
    Hash checksum;
    for (size_t at = 0; at < bytes_; at += kPiece) {
      const std::span piece(place == nullptr ? buffer.data() : place + at, std::min(kPiece, bytes_ - at));
      read(piece, at);
      const size_t header = at == 0 ? std::min(runtime::aligned(sizeof(WeightsHeader)), piece.size()) : 0;
      if (sums) checksum.add(std::string_view(piece.data() + header, piece.size() - header));
    }
    return checksum;
  }

 private:
  void read(std::span<char> place, size_t offset) const {
    while (!place.empty()) {
      const ssize_t count = pread(descriptor_, place.data(), place.size(), static_cast<off_t>(offset));
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) throw BadWeights("cannot read the weights {}: {}", path_, last_error());
      if (count == 0) throw BadWeights("the weights {} are damaged: they became shorter as they were read", path_);
      place = place.subspan(count);
      offset += count;
    }
  }

  std::string path_;
  int descriptor_;
  size_t bytes_ = 0;  // Stays 0 for anything but a plain file.
};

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
  if (file.flush()) header.checksum = WeightsFile(path).read_all(nullptr, /*sums=*/true);
  if (!(file.seekp(0) << front << std::flush)) throw InvalidInput("cannot write the weights: {}", last_error());
  return header;
}

Weights::Weights(const std::string& path, const WeightsHeader& wanted, Options options)
    : pages_(nullptr, {wanted.bytes}) {
  const WeightsFile file(path);
  file.require(wanted);
  void* pages = options.is_mapped
                    ? mmap(nullptr, wanted.bytes, PROT_READ, MAP_PRIVATE, file.descriptor(), 0)
                    : mmap(nullptr, wanted.bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED && !options.is_mapped) throw std::bad_alloc();
  if (pages == MAP_FAILED) throw BadWeights("cannot map the weights {}: {}", path, last_error());
  pages_.reset(static_cast<char*>(pages));
  if (!options.is_mapped) madvise(pages, wanted.bytes, MADV_HUGEPAGE);
  if (options.is_mapped && !options.tests_checksum) return;
  // The checksum does not touch a mapping, which so has only the pages that calls use.
  const Hash checksum = file.read_all(options.is_mapped ? nullptr : pages_.get(), options.tests_checksum);
  if (options.tests_checksum && checksum != wanted.checksum)
    throw BadWeights("the weights {} are damaged: their checksum is wrong", path);
}

void Weights::Unmap::operator()(char* pages) const { munmap(pages, bytes); }

}  // namespace xlalite::model
