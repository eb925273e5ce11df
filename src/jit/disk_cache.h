// The files of tf_xla_persistent_cache_directory. Any number of processes may share them.
#pragma once

#include <filesystem>
#include <optional>

#include "flags/flags.h"
#include "jit/entry_store.h"

namespace xlalite::jit {

// Nothing here fails: each problem is one warning for the process.
class DiskCache : public EntryStore {
 public:
  // Nothing if the flags name no folder, or one that cannot be used.
  static std::optional<DiskCache> open(const flags::Flags& flags);

  // Nothing for an entry that is missing or damaged, or that another build or another key wrote.
  std::optional<std::string> read(const Hash& key) override;
  void touch(const Hash& key) override;
  void write(const Hash& key, std::string_view content) override;

 private:
  explicit DiskCache(const flags::Flags& flags);

  std::filesystem::path path_of(const Hash& key) const;
  void evict() const;

  std::filesystem::path folder_;
  bool is_read_only_;
  uintmax_t most_bytes_;
};

}  // namespace xlalite::jit
