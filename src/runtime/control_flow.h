// A function that is not one program, as steps: its segments, and between them loops, branches, ops on lists and host
// calls. TensorFlow runs each step that compiled code cannot, and the call goes on from there.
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
    enum class Kind : uint8_t { kConstant, kSegment, kList, kHostCall, kLoop, kBranch };
    enum class Change : uint8_t { kAny, kNone, kShrinks };

    Kind kind = Kind::kSegment;
    std::vector<Use> inputs = {};
    std::vector<int> outputs = {};  // Slots; -1 if nothing reads it.
    int piece = 0;                  // What TensorFlow runs in the step's place.
    int host_call = 0;              // Its id, if the step is one.
    Value constant = {};
    // A loop or a call may have one too, whose program does all of it. The bodies then serve the calls that get none.
    std::optional<Segment> segment = std::nullopt;
    std::vector<int> handles =
        {};  // For each output of such a step, the input that is this handle or opaque value, or -1.
    std::vector<Change> changes = {};  // For each value of a loop.
    size_t variants = 0;               // Among those.
    ListOp list_op = {};
    std::vector<ControlFlow> bodies = {};  // A loop has its condition, and then its body with the next condition.
    int first_passed = 0;                  // A call is a branch with no choice.
  };

  // Moves from `arguments`. One segment returns false if TensorFlow must run it, and has changed nothing then. Steps
  // return false if the call is cancelled or if TensorFlow fails in one; those before it have had their effect.
  bool run(Call& call, std::span<Value> arguments, std::span<Value> outputs) const;

  bool is_one_segment = false;  // It gets the arguments as they are, and gives the results.
  int slot_count = 0;
  std::vector<int> parameters = {};
  std::vector<Step> steps = {};
  std::vector<Use> results = {};
};

}  // namespace xlalite::runtime
