#include "jit/disk_cache.h"

#include <fcntl.h>
#include <link.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <map>
#include <memory>
#include <span>

#include "base/log.h"

namespace xlalite::jit {
namespace {

namespace fs = std::filesystem;
using File = std::unique_ptr<FILE, int (*)(FILE*)>;

// Other files in the folder, such as XLA's, are never touched.
constexpr std::string_view kPrefix = "xlalite_program_";

// The linker's notes on the file that holds this code. Its build id is among them, which covers LLVM too.
const Hash& this_build() {
  static const Hash kBuild = [] {
    Hash build;
    const auto visit = [](dl_phdr_info* file, size_t /*size*/, void* result) {
      Hash notes;
      bool is_ours = false;
      for (const ElfW(Phdr) & part : std::span(file->dlpi_phdr, file->dlpi_phnum)) {
        const uintptr_t start = file->dlpi_addr + part.p_vaddr;
        is_ours |= part.p_type == PT_LOAD && reinterpret_cast<uintptr_t>(&this_build) - start < part.p_memsz;
        if (part.p_type == PT_NOTE) notes.add(std::string_view(reinterpret_cast<const char*>(start), part.p_memsz));
      }
      *static_cast<Hash*>(result) = notes;
      return is_ours ? 1 : 0;
    };
    dl_iterate_phdr(visit, &build);
    return build;
  }();
  return kBuild;
}

// Entries are machine code, so whoever can write them can run anything in this process.
bool is_private(const struct stat& status) {
  return (status.st_uid == geteuid() || status.st_uid == 0) && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

std::string checksum(const Hash& key, std::string_view content) {
  const Hash sum = Hash::of(this_build(), key, content);
  return {reinterpret_cast<const char*>(&sum), sizeof(sum)};
}

std::string last_error() { return std::generic_category().message(errno); }

}  // namespace

DiskCache::DiskCache(const flags::Flags& flags)
    : folder_(flags.cache_directory),
      is_read_only_(flags.cache_read_only),
      most_bytes_(std::min<uintmax_t>(flags.cache_megabytes, UINT32_MAX) << 20) {}

std::optional<DiskCache> DiskCache::open(const flags::Flags& flags) {
  if (flags.cache_directory.empty()) return std::nullopt;
  DiskCache cache(flags);
  if (!cache.folder_.has_filename()) cache.folder_ = cache.folder_.parent_path();
  if (!cache.is_read_only_) {
    std::error_code ignored;
    fs::create_directories(cache.folder_.parent_path(), ignored);
    mkdir(cache.folder_.c_str(), S_IRWXU);
  }
  struct stat status = {};
  std::string problem;
  if (stat(cache.folder_.c_str(), &status) != 0) {
    problem = cache.is_read_only_ ? last_error() : "it cannot be made";
  } else if (!S_ISDIR(status.st_mode)) {
    problem = "it is no folder";
  } else if (!is_private(status)) {
    problem = "other users can write to it";
  } else {
    return cache;
  }
  warn_once(text("the cache '{}' is not used: {}", flags.cache_directory, problem));
  return std::nullopt;
}

fs::path DiskCache::path_of(const Hash& key) const {
  return folder_ / text("{}{}", kPrefix, Hash::of(this_build(), key));
}

std::optional<std::string> DiskCache::read(const Hash& key) {
  // A pipe in the entry's place must not block.
  const File file(fdopen(::open(path_of(key).c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC), "rb"), std::fclose);
  struct stat status = {};
  if (!file || fstat(fileno(file.get()), &status) != 0 || !S_ISREG(status.st_mode) || !is_private(status) ||
      static_cast<uintmax_t>(status.st_size) > most_bytes_)
    return std::nullopt;
  std::string bytes(status.st_size, '\0');
  bytes.resize(std::fread(bytes.data(), 1, bytes.size(), file.get()));
  std::string content = bytes.substr(std::min(sizeof(Hash), bytes.size()));
  return bytes.starts_with(checksum(key, content)) ? std::optional(std::move(content)) : std::nullopt;
}

void DiskCache::touch(const Hash& key) {
  if (!is_read_only_) utimensat(AT_FDCWD, path_of(key).c_str(), nullptr, 0);
}

// Readers see the old entry or the new one, whole.
void DiskCache::write(const Hash& key, std::string_view content) {
  if (is_read_only_ || sizeof(Hash) + content.size() > most_bytes_) return;
  const std::string bytes = checksum(key, content).append(content);
  std::string temporary = path_of(key).string() + ".XXXXXX";
  const int descriptor = mkostemp(temporary.data(), O_CLOEXEC);
  File file(descriptor < 0 ? nullptr : fdopen(descriptor, "wb"), std::fclose);
  // A folder that only its owner can enter keeps these private; one that others can read shares them.
  const bool is_written = file && fchmod(fileno(file.get()), S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH) == 0 &&
                          std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size() &&
                          std::fclose(file.release()) == 0 && std::rename(temporary.c_str(), path_of(key).c_str()) == 0;
  if (!is_written) {
    warn_once(text("the cache '{}' cannot be written: {}", folder_.string(), last_error()));
    unlink(temporary.c_str());
  }
  evict();
}

// Other processes may be deleting too, so every error is ignored.
void DiskCache::evict() const {
  std::multimap<fs::file_time_type, std::pair<fs::path, uintmax_t>, std::greater<>> newest_first;
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (!entry->path().filename().string().starts_with(kPrefix)) continue;
    std::error_code is_gone;
    const uintmax_t bytes = entry->file_size(is_gone);
    if (!is_gone) newest_first.emplace(entry->last_write_time(is_gone), std::pair(entry->path(), bytes));
  }
  for (uintmax_t total = 0; const auto& [time, file] : newest_first) {
    total += file.second;
    if (total > most_bytes_) fs::remove(file.first, error);
  }
}

}  // namespace xlalite::jit
