// Large blocks of memory, kept for the next call: fresh pages cost more than most kernels that fill them.
#pragma once

#include <cstddef>
#include <memory>

namespace xlalite::runtime {

// Smaller blocks come from malloc, which keeps them itself.
inline constexpr size_t kLeastPooledBytes = 64 << 10;
// Blocks of this size or more get huge pages.
inline constexpr size_t kHugePage = size_t{2} << 20;
inline constexpr size_t kAlignment = 64;

inline size_t aligned(size_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

// A GPU's memory has a pool of the application's. A block may be given back while the stream still uses it.
class GpuMemory {
 public:
  virtual ~GpuMemory() = default;
  // Null if there is none.
  virtual void* take(size_t bytes) = 0;
  virtual void give(void* address, size_t bytes) noexcept = 0;
};

struct ReturnToPool {
  void operator()(char* data) const;
  size_t capacity = 0;
  GpuMemory* device = nullptr;
};
using Memory = std::unique_ptr<char, ReturnToPool>;

// Throws std::bad_alloc.
Memory allocate(size_t bytes);

// For a part of a block from `allocate`. Many zeros take no memory until something is written over them.
void fill_with_zeros(void* data, size_t bytes);

void release_idle_memory();

}  // namespace xlalite::runtime
