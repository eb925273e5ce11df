#include "report/debug_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "base/log.h"
#include "base/text.h"

namespace xlalite::report {

void write_debug_file(std::string_view name, const std::string& content) {
  static std::atomic<int> count;
  const char* prefix = std::getenv("TF_DUMP_GRAPH_PREFIX");
  std::string problem = "TF_DUMP_GRAPH_PREFIX is not set";
  if (prefix != nullptr && *prefix != '\0') {
    const std::filesystem::path folder = prefix;
    std::error_code ignored;
    std::filesystem::create_directories(folder, ignored);
    if (std::ofstream(folder / text("xlalite_{:04}_{}.txt", count++, name)) << content << std::flush) return;
    problem = text("the folder '{}' cannot be written", prefix);
  }
  warn_once(text("tf_xla_clustering_debug writes nothing: {}", problem));
}

std::function<void(std::string_view, const std::string&)> stage_writer(const std::string& name) {
  return [name](std::string_view stage, const std::string& content) {
    write_debug_file(text("{}_{}", name, stage), content);
  };
}

void name_for_perf(std::span<const char> code, std::string_view name) {
  if (code.empty()) return;
  const std::string path = text("/tmp/perf-{}.map", getpid());
  const std::string line = text("{:x} {:x} {}\n", reinterpret_cast<uintptr_t>(code.data()), code.size(), name);
  // Anyone can put a link or a pipe there.
  const int file =
      open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (file < 0 || write(file, line.data(), line.size()) < 0) warn_once(text("xlalite_perf_map cannot write {}", path));
  if (file >= 0) close(file);
}

}  // namespace xlalite::report
