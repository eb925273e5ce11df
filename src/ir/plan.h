// Kernels in order, and a home for every tensor that they share.
#pragma once

#include <memory>
#include <vector>

#include "ir/loop.h"
#include "ir/machine.h"

namespace xlalite::ir {

// An output that may take the place of an input.
struct Alias {
  int output;
  int input;
};

struct Buffer {
  enum class Home : uint8_t {
    kInput,      // The caller's input number `index`.
    kConstant,   // `literal`.
    kOutput,     // Allocated for the caller.
    kTemporary,  // Slot `index` of the arena.
  };

  bool is_from_host() const { return literal != nullptr || !sizes.empty(); }

  Home home;
  DType type;
  Index elements;
  int index = 0;
  std::shared_ptr<const Literal> literal = nullptr;
  Indices sizes = {};  // If not empty, the host fills the buffer with these before the first kernel.
  Hash content = {};
  int overwrites = -1;  // The input whose memory this output may take.
};

struct Launch {
  Kernel kernel;
  std::vector<int> buffers;
  Index tasks;                 // The points of the kernel's grid.
  Index work;                  // Grows in proportion to the kernel's time.
  double cycles_per_work = 0;  // An estimate.
  size_t results = 0;          // The last buffers.
  // It computes temporaries from weights and constants alone, so it need not run again until a weight changes.
  bool is_preparation = false;
  int base = -1;  // A buffer whose content the result must have at the start.
  // It is too small to share out, and may run at the same time as the launch before it, and those which that one joins.
  bool joins_previous = false;
};

struct Plan {
  std::vector<Buffer> buffers;
  // The sizes in bytes of the temporaries that share each slot of the arena. Their lifetimes do not overlap.
  std::vector<Indices> slots;
  std::vector<Launch> launches;
  std::vector<int> outputs;  // Buffers; two outputs may have the same one, or an input's.
  std::vector<int> checks;
  size_t commit = 0;  // The launches before this compute all checks, and overwrite nothing.
  // With sizes that make one of these negative, the results would be less exact than they should be.
  Indices size_limits;
};

// A whole loop as one native function. Its buffers are those of the plan, and then more of its own. No two share
// memory.
struct LoopLayout {
  Indices bytes;             // For each buffer; 0 if the function only reads it where it is.
  std::vector<int> outputs;  // The buffers that hold the values after an iteration.
  int condition = 0;         // A buffer.
};

// Around a larger body, the runtime's part of an iteration is below a tenth, and threads begin to pay.
inline double most_repeated_cycles(const Costs& costs) { return 4 * costs.awake_thread; }

}  // namespace xlalite::ir
