// A function as steps: its segments, and between them loops, branches and ops on lists.
#pragma once

#include "runtime/call.h"
#include "runtime/lists.h"

namespace xlalite::runtime {

class Flow {
 public:
  // The attribute `is_weight` of each argument says whether it is likely to stay the same.
  explicit Flow(const graph::Graph& function, bool is_part = false, bool is_in_loop = false);

  // Null unless that is all of it.
  Segment* only_segment() const { return is_plain_ ? steps_[0].segment.get() : nullptr; }
  size_t result_count() const { return results_.size(); }

  // For the body of a loop, with the next condition. If that is one segment, it may then run the loop by itself.
  void connect_iterations(const graph::Graph& body);

  // Moves from `arguments`. Returns false to hand the cluster back, and throws where TensorFlow might fail.
  bool run(Call& call, std::span<Value> arguments, std::span<Value> results) const;

 private:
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
    bool is_final = false;          // No later step can fail.
    Value constant = {};
    std::shared_ptr<Segment> segment = nullptr;
    ListOp list_op = nullptr;
    std::vector<Flow> flows = {};  // A loop has its condition, and then its body with the next condition.
    int first_passed = 0;          // A call is a branch with no choice.
  };

  class Activation;

  void add_steps(const graph::Graph& function, bool is_in_loop);
  void find_last_uses();

  bool is_plain_;
  int slot_count_ = 0;
  std::vector<int> parameters_;
  std::vector<Step> steps_;
  std::vector<Use> results_;
};

}  // namespace xlalite::runtime
