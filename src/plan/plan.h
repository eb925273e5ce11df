// The last step before code generation: kernels in order, and a home for every tensor that they share.
#pragma once

#include <memory>
#include <vector>

#include "ir/loop.h"
#include "ir/machine.h"
#include "plan/in_place.h"
#include "schedule/schedule.h"

namespace xlalite::passes {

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
  ir::Index elements;
  int index = 0;
  std::shared_ptr<const Literal> literal = nullptr;
  ir::Indices sizes = {};  // If not empty, the host fills the buffer with these before the first kernel.
  Hash content = {};
  int overwrites = -1;  // The input whose memory this output may take.
};

struct Launch {
  double typical_cycles() const;

  ir::Kernel kernel;
  std::vector<int> buffers;
  ir::Index tasks;             // The points of the kernel's grid.
  ir::Index work;              // Grows in proportion to the kernel's time.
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
  std::vector<ir::Indices> slots;
  std::vector<Launch> launches;
  std::vector<int> outputs;  // Buffers; two outputs may have the same one, or an input's.
  std::vector<int> checks;
  size_t commit = 0;  // The launches before this compute all checks, and overwrite nothing.
  // With sizes that make one of these negative, the results would be less exact than they should be.
  ir::Indices size_limits;
};

Plan plan(std::vector<Group> groups, const ir::Graph& graph, const Machine& machine, std::span<const Overwrite> wishes,
          const std::function<Scheduled(const Group&)>& schedule_group);
// With the groups and the schedules for a CPU.
Plan plan(const ir::Graph& graph, const Machine& machine, std::span<const Overwrite> wishes = {});

}  // namespace xlalite::passes
