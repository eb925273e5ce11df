#include "base/cores.h"

#include <sched.h>

#include <algorithm>
#include <climits>
#include <fstream>
#include <string>
#include <thread>

namespace xlalite {
namespace {

// Version 2 has both numbers in one file. With no limit it says "max", and version 1 says -1.
int64_t quota_in(const std::filesystem::path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? (quota + period - 1) / period : INT_MAX;
}

}  // namespace

std::optional<int> cores_in_quota(const std::filesystem::path& root) {
  int64_t least = INT_MAX;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string number, controllers, path;
       std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    // A container may see only the end of its path, so the missing folders count as having no limit.
    std::filesystem::path group = root / "sys/fs/cgroup" / controllers;
    least = std::min(least, quota_in(group));
    for (const std::filesystem::path& part : std::filesystem::path(path).relative_path())
      least = std::min(least, quota_in(group /= part));
  }
  return least < INT_MAX ? std::optional(static_cast<int>(least)) : std::nullopt;
}

int usable_cores() {
  static const int kQuota = cores_in_quota("/").value_or(INT_MAX);
  cpu_set_t cores;
  const bool has_mask = sched_getaffinity(0, sizeof(cores), &cores) == 0;
  return std::clamp(has_mask ? CPU_COUNT(&cores) : static_cast<int>(std::thread::hardware_concurrency()), 1, kQuota);
}

}  // namespace xlalite
