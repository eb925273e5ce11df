// Kernels in order, and a home for every tensor that they share.
#pragma once

#include <memory>
#include <vector>

#include "ir/host_call.h"
#include "ir/loop.h"
#include "ir/machine.h"
#include "ir/new_sizes.h"

namespace xlalite::ir {

// Fewer zeros are written faster than the system would hand out fresh pages.
inline constexpr int64_t kLeastUntouchedBytes = 16 << 20;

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

  bool is_prefilled() const { return literal != nullptr || !sizes.empty(); }

  Home home;
  DType type;
  Index elements;
  int index = 0;
  std::shared_ptr<const Literal> literal = nullptr;
  Indices sizes = {};  // If not empty, the runtime fills the buffer with these before the first kernel.
  Hash content = {};
  int overwrites = -1;  // The input whose memory this output may take.
  // It gets its memory only as a statement needs it, since the program sets its size, or that of some output.
  bool is_late = false;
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
  // It leaves cores idle, and may run at the same time as the launch before it, and those which that one joins.
  bool joins_previous = false;
  bool reads_base = false;                                // For its keys or its values.
  bool is_inlined = false;                                // Its code is part of the function of `Plan::control`.
  bool is_resized = false;                                // Its work follows from a symbol that the program sets.
  Indices late_bytes = {};                                // If it has a late buffer: what it needs of each buffer.
  std::optional<HostCall> host = std::nullopt;            // It has no kernel then.
  std::vector<std::shared_ptr<const Label>> labels = {};  // Of its tensors, the results last. They are not saved.
};

// One statement of the native function that has a program's loops and branches.
struct Control {
  enum class Kind : uint8_t {
    kLaunch,  // Runs the launches from `first` up to `second`.
    kCopy,    // Gives the buffer `second` the elements of `first`, or zeros, or with kNothing any elements.
    kCheck,   // Ends the program with the failure `second`, unless the bool in the buffer `first` is true.
    kWhile,   // Runs the one body for as long as that is true.
    kBranch,  // Runs the body whose place the i32 in the buffer `first` gives.
    kSet,     // Applies `Plan::sets[second]`, which reads the i64 in the buffer `first`, if that is one.
  };
  static constexpr int kNothing = -1;
  static constexpr int kZeros =
      -2;  // Only for buffers that may be large. Their pages take memory once they are written.

  Kind kind = Kind::kLaunch;
  int first = 0;
  int second = 0;
  std::vector<std::vector<Control>> bodies = {};
  bool commits = false;  // As in ir::While.
  int late_copy = -1;    // In `Plan::late_copies`.
};

struct PlannedSet {
  NewSizes sizes;
  int first_failure;               // In `Plan::failures`, for the first limit.
  std::vector<int> refills = {};   // The buffers of sizes that use its symbols.
  int source = Control::kNothing;  // A buffer.
};

// A copy from or to a late buffer, which the runtime makes.
struct LateCopy {
  Index bytes;
  int from = 0;
  int to = 0;
};

struct Plan {
  bool commits_iterations() const { return !control.empty() && control.back().commits; }

  std::vector<Buffer> buffers;
  // The sizes in bytes of the temporaries that share each slot of the arena. Their lifetimes do not overlap. A slot
  // of late buffers lists none, and is a block of its own.
  std::vector<Indices> slots;
  std::vector<Launch> launches;
  std::vector<int> outputs;  // Buffers; two outputs may have the same one, or an input's.
  std::vector<int> checks;
  size_t commit = 0;  // The launches before this compute all checks, and overwrite nothing.
  // With sizes that make one of these negative, the results would be less exact than they should be, or the program
  // would take much more memory than TensorFlow.
  Indices size_limits;
  // It runs first, and has the first `controlled` launches. The others follow it in their order.
  std::vector<Control> control = {};
  size_t controlled = 0;
  std::vector<PlannedSet> sets = {};
  std::vector<LateCopy> late_copies = {};
  bool has_late_outputs = false;
  // For each of `checks`, and then for those in `control`.
  std::vector<std::string> failures = {};
};

}  // namespace xlalite::ir
