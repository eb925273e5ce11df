// Plays the threads of a GPU's blocks, as coroutines on the calling thread.
#pragma once

#include <functional>

namespace xlalite::stand_in {

// Returns null, or what the kernel has done wrong.
const char* run_grid(const std::function<void()>& kernel, unsigned blocks, unsigned threads, unsigned shared_bytes);

}  // namespace xlalite::stand_in
