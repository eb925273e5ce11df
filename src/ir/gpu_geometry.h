// How kernels of the loop IR lie on a GPU.
//
// A team of threads runs each point of a kernel's grid: one thread, a part of a warp, a warp or a block. The team
// shares the iterations of each loop that has lanes, and meets after each outermost statement. Its scratch space is
// shared memory. Neighbouring launches that may run at the same time are one CUDA kernel.
#pragma once

#include <span>

#include "ir/plan.h"

namespace xlalite::ir {

inline constexpr int kWarp = 32;
inline constexpr int kBlock = 256;
inline constexpr int kWidestAccess = 16;  // In bytes. Every buffer is aligned to it.
// For one block. Every GPU from Volta on has 64 KiB, of which reductions take a little.
inline constexpr int64_t kMostSharedBytes = 63 << 10;

inline int threads_per_block(int team, bool has_scratch) {
  return team > kWarp ? team : (has_scratch ? kBlock / 2 : kBlock);
}
inline int threads_per_block(const Kernel& kernel) {
  return threads_per_block(kernel.team, !kernel.scratch_bytes.empty());
}
inline int teams_per_block(const Kernel& kernel) { return threads_per_block(kernel) / kernel.team; }

// Where each part of a team's scratch space starts, and last where the next team's does.
Indices scratch_offsets(const Kernel& kernel);

// The launches from `first` on that are one CUDA kernel.
std::span<const Launch> batch_at(const Plan& plan, size_t first);
// Its name. `names` has the content of each launch.
std::string entry_name(std::span<const Hash> names, size_t first, size_t count);

// The one parameter of such a kernel is these runs of 64-bit words:
// - for each launch, the block after its last, and where its addresses start;
// - for each launch, the addresses of its buffers; and if it has scratch space, null or the global memory that stands
//   in for shared memory, where rows of an open length turn out too long for that;
// - the values of the symbols.
inline size_t address_count(const Kernel& kernel) { return kernel.arguments + (kernel.scratch_bytes.empty() ? 0 : 1); }

}  // namespace xlalite::ir
