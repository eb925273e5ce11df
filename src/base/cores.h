// How many cores the process can keep busy.
#pragma once

#include <filesystem>
#include <optional>

namespace xlalite {

// Those that this thread may run on, but no more than the quota of its container pays for.
int usable_cores();

// The least quota of the process's control groups, rounded up. `root` has the folders `proc` and `sys`.
std::optional<int> cores_in_quota(const std::filesystem::path& root);

}  // namespace xlalite
