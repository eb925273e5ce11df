#include "runtime/late_buffers.h"

#include <algorithm>
#include <utility>

namespace xlalite::runtime {

void* LateBuffers::reserve(const ir::Plan& plan, int buffer, int64_t bytes) {
  blocks_.resize(plan.slots.size());
  Block& block = blocks_[plan.buffers[buffer].index];
  const bool keeps_content = std::exchange(block.buffer, buffer) == buffer;
  const size_t needed = aligned(std::max<int64_t>(bytes, 1));
  if (needed <= block.bytes) return block.memory.get();
  if (!keeps_content) block = {.buffer = buffer};
  // A buffer that grows in a loop doubles, so that all its copies take linear time.
  const size_t room = std::max(needed, 2 * block.bytes);
  Memory larger = allocate(room);
  std::copy_n(block.memory.get(), block.bytes, larger.get());
  block = {std::move(larger), room, buffer};
  return block.memory.get();
}

}  // namespace xlalite::runtime
