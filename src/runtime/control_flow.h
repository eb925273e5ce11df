// A function that is not one program, as steps: its segments, and between them loops, branches and ops on lists.
#pragma once

#include "runtime/call.h"
#include "runtime/lists.h"

namespace xlalite::runtime {

struct ControlFlow {
  // A read of a slot. The last one takes the value along, so that a list or a tensor can change in place.
  struct Use {
    int slot;
    bool is_last = false;
  };

  struct Step {
    enum class Kind : uint8_t { kConstant, kSegment, kList, kLoop, kBranch };

    Kind kind = Kind::kSegment;
    std::vector<Use> inputs = {};
    std::vector<int> outputs = {};  // Slots; -1 if nothing reads it.
    bool can_fail = true;
    bool is_final = false;  // No later step can fail.
    Value constant = {};
    // A loop or a call may have one too, whose program does all of it. The bodies then serve the calls that get none.
    std::optional<Segment> segment = std::nullopt;
    std::vector<int> handles = {};  // For each output of such a step, the input that is this variable, or else -1.
    ListOp list_op = {};
    std::vector<ControlFlow> bodies = {};  // A loop has its condition, and then its body with the next condition.
    int first_passed = 0;                  // A call is a branch with no choice.
  };

  // Moves from `arguments`. Returns false to fall back, and throws where TensorFlow might fail.
  bool run(Call& call, std::span<Value> arguments, std::span<Value> outputs) const;

  bool is_one_segment = false;  // It gets the arguments as they are, and gives the results.
  int slot_count = 0;
  std::vector<int> parameters = {};
  std::vector<Step> steps = {};
  std::vector<Use> results = {};
};

}  // namespace xlalite::runtime
