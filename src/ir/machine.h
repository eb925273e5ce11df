// What the passes know of the processor.
#pragma once

#include <algorithm>
#include <cstdint>

namespace xlalite::passes {

inline constexpr double kCyclesPerMemoryByte = 0.2;  // About 10 GB/s for one core.
// Up to this stride, whole vectors and shuffles beat a gather. It is also the width of a transposed tile.
inline constexpr int kWidestShuffle = 8;
// Each row of a register tile needs an address register, of which x86 has few.
inline constexpr int kMostTileRows = 6;

struct Machine {
  // The rows of the micro-kernel's tile: beside its accumulators, a row of one operand and an element of the other.
  int tile_rows(int vectors) const { return std::min((vector_registers - vectors - 1) / vectors, kMostTileRows); }
  // The terms that the micro-kernel sums in one go, so that its part of a panel stays in the first-level cache.
  int64_t tile_depth(int vectors) const { return std::max<int64_t>(l1_bytes / 2 / vectors / vector_bytes, 128); }

  int vector_bytes = 32;
  int vector_registers = 16;
  int64_t l1_bytes = 32 << 10;
  int64_t l2_bytes = 512 << 10;
  // Of the machine, not of the thread pool: the order of a sum must not depend on the number of threads.
  int cores = 2;
  double least_cycles_per_thread = 40000;  // Waking one takes some 20 microseconds.
  bool is_gpu = false;
};

}  // namespace xlalite::passes
