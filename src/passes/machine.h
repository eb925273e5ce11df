// What the passes know of the processor.
#pragma once

#include <cstdint>

namespace xlalite::passes {

struct Machine {
  int vector_bytes = 32;
  int vector_registers = 16;
  int64_t l1_bytes = 32 << 10;
  int64_t l2_bytes = 512 << 10;
  // Of the machine, not of the thread pool: the order of a sum must not depend on the number of threads.
  int cores = 2;
};

}  // namespace xlalite::passes
