// The memory of the temporaries whose sizes a program sets while it runs. Each of their slots is a block that grows.
#pragma once

#include "ir/plan.h"
#include "runtime/pool.h"

namespace xlalite::runtime {

class LateBuffers {
 public:
  // The address of the buffer, with room for that many bytes. It keeps its content, unless another buffer has used
  // its slot since. Throws std::bad_alloc.
  void* reserve(const ir::Plan& plan, int buffer, int64_t bytes);

 private:
  struct Block {
    Memory memory = nullptr;
    size_t bytes = 0;
    int buffer = -1;  // The latest to use it.
  };

  std::vector<Block> blocks_;  // By slot.
};

}  // namespace xlalite::runtime
