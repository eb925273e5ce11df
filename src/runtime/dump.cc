#include "runtime/dump.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "base/text.h"

namespace xlalite::runtime {

void dump(std::string_view name, const std::string& content) {
  static std::atomic<int> count;
  static std::atomic<bool> has_warned;
  const char* prefix = std::getenv("TF_DUMP_GRAPH_PREFIX");
  std::string problem = "TF_DUMP_GRAPH_PREFIX is not set";
  if (prefix != nullptr && *prefix != '\0') {
    const std::filesystem::path folder = prefix;
    std::error_code ignored;
    std::filesystem::create_directories(folder, ignored);
    if (std::ofstream(folder / text("xlalite_{:04}_{}.txt", count++, name)) << content << std::flush) return;
    problem = text("the folder '{}' cannot be written", prefix);
  }
  if (!has_warned.exchange(true)) warn(text("tf_xla_clustering_debug writes nothing: {}", problem));
}

void warn(std::string_view message) { std::fputs(text("xlalite: {}\n", message).c_str(), stderr); }

}  // namespace xlalite::runtime
