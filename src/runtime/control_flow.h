// Runs a cluster one step at a time. A step is a segment, a loop, a branch, an op on lists, a host call or a constant.
// TensorFlow runs each step that compiled code cannot, and the call goes on after it. Steps pass their values on in
// numbered slots. compiler/partition.h makes them from a function.
#pragma once

#include "runtime/call.h"
#include "runtime/lists.h"

namespace xlalite::runtime {

struct ControlFlow {
  // A read of a slot. The last read moves the value out, so that a list or a tensor can then be changed in place.
  struct Use {
    int slot;
    bool is_last = false;
  };

  struct Step {
    enum class Kind : uint8_t { kConstant, kSegment, kList, kHostCall, kLoop, kBranch };
    enum class Change : uint8_t { kAny, kNone, kShrinks };

    Kind kind = Kind::kSegment;
    std::vector<Use> inputs = {};
    std::vector<int> outputs = {};  // The slot for each output, or -1 if nothing reads it.
    int piece = 0;                  // What TensorFlow runs in the step's place (jit::Cluster::piece).
    int host_call = 0;              // Its id, if the step is one.
    Value constant = {};
    // The segment that the step runs. A loop or a function call may have one too, whose program does all of its work.
    // `bodies` then serve the calls for which that program is missing or fails.
    std::optional<Segment> segment = std::nullopt;
    // For each output of such a loop or call, the handle or opaque input that it passes on, or -1 for any other value.
    std::vector<int> handles = {};
    std::vector<Change> changes = {};  // How an iteration changes each value of a loop.
    size_t variants = 0;               // How many of those values are lists or optionals.
    ListOp list_op = {};
    // A branch has one for each case. A loop has two: its condition, and its body followed by the next condition.
    std::vector<ControlFlow> bodies = {};
    // The first input that the bodies get. It is 1 after a branch's choice. A function call is a branch with no choice.
    int first_passed = 0;
  };

  // Runs the function, and moves from `arguments`. If the function is one segment, false means that nothing has changed
  // and TensorFlow must run it. Otherwise false means that the call was cancelled or that TensorFlow failed in a step,
  // and the steps before that one have had their effect.
  bool run(Call& call, std::span<Value> arguments, std::span<Value> outputs) const;

  bool is_one_segment = false;  // The only step then gets the arguments as they are, and gives the results.
  int slot_count = 0;
  std::vector<int> parameters = {};
  std::vector<Step> steps = {};
  std::vector<Use> results = {};
};

}  // namespace xlalite::runtime
