// Answers a lowering's questions about sizes, and records what the program then needs of them.
//
// A program *specializes* on a size by taking each answer from one example call, with a guard. It cannot do that for a
// size that it sets itself, and the most general program does it for none. So a lowering says why it asks.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "ir/guards.h"
#include "ops/core/set_sizes.h"

namespace xlalite::ops {

enum class Generality : uint8_t {
  kFixedSizes,  // Every size is a constant.
  kOpenSizes,   // Sizes are symbols. Those that are equal in the example are taken to be equal where they meet.
  kAnySizes,    // Sizes may be 0, and all that can be is left to run time.
};

// A question that the most general program of an export could not leave to run time. Each answer needs a program.
struct Decision {
  Hash question;
  bool answer;
  std::string op;
};

class Assumptions {
 public:
  // With no fallback, the first questions get the answers of `decisions`.
  Assumptions(std::span<const ir::Example> examples, Generality generality, std::vector<Decision> decisions = {})
      : examples_(examples), generality_(generality), decisions_(std::move(decisions)) {}

  // Begins a lowering. It forgets the guards, but keeps what they showed about symbols. A GPU sets no sizes, and takes
  // no empty ones. With no fallback, the values that an example has are constants.
  void begin(bool is_for_gpu, bool is_standalone);
  // Whether the guards have shown something new about symbols since the last time.
  bool has_learned() { return std::exchange(has_learned_, false); }
  Generality generality() const { return generality_; }
  const ir::Guards& guards() const { return guards_; }
  const std::vector<Decision>& decisions() const { return decisions_; }
  SetSizes& sets() { return sets_; }
  // The op that is being lowered, as its name and its type.
  void note_op(std::string op) { op_ = std::move(op); }
  const std::string& op() const { return op_; }

  // `declared` is the shape that the graph gives the input. Call for each input, in order.
  ir::Shape input_shape(int input, const std::optional<Dims>& declared);
  std::span<const ir::Example> examples() const { return examples_; }
  int input_count() const { return static_cast<int>(examples_.size()); }
  // Whether it is a variable of the program, of which the example says nothing.
  bool is_variable(const ir::Tensor& tensor) const {
    return tensor->kind == ir::TensorKind::kInput && tensor->id >= input_count();
  }
  DType input_type(int input) const { return examples_[input].type; }
  const Dims& example_dims(int input) const { return examples_[input].dims; }
  int input_same_as(int input) const { return examples_[input].same_as; }
  // An element of an input, or for a float its bits. Throws Unsupported if the example has no values.
  ir::Index input_element(int input, int64_t offset);
  ir::Index last_input_element(int input);

  bool specializes(const ir::Index& index) const;

  // For a condition without which the op fails. False if it is known to be broken. Otherwise the program tests it,
  // before any kernel that follows.
  bool assume_non_negative(const ir::Index& index) { return assume(Kind::kNonNegative, index, 0); }
  bool assume_equal(const ir::Index& a, const ir::Index& b) { return assume(Kind::kZero, a, b); }
  // For a short cut that the lowering can do without. False if it is not known.
  bool surely_non_negative(const ir::Index& index) {
    return specializes(index) ? is_non_negative(index) : proves(index);
  }
  bool surely_equal(const ir::Index& a, const ir::Index& b) { return specializes(a - b) ? are_equal(a, b) : a == b; }
  // For what the lowering must know. These throw Unsupported for a size that the program sets.
  bool is_non_negative(const ir::Index& index);
  bool are_equal(const ir::Index& a, const ir::Index& b);
  bool are_equal_shapes(const ir::Shape& a, const ir::Shape& b);
  // Like `is_non_negative`, for a case that an export can do without. It is false once the allowed number of such
  // questions has been asked.
  bool is_unusual_case(const ir::Index& index);
  void allow_unusual_questions(size_t count) { most_unusual_questions_ = count; }
  bool has_unusual_case() const { return has_unusual_case_; }
  // The example's value, which the program then needs. The most general program of an export cannot have that either.
  int64_t pin(const ir::Index& index);

  // `a` if `test` is 0 or more, and otherwise `b`.
  ir::Index choose(const ir::Index& test, const ir::Index& a, const ir::Index& b);
  ir::Index clamp(const ir::Index& index, const ir::Index& low, const ir::Index& high);
  // 1, or 0 where a tensor of that shape is empty.
  ir::Index has_elements(const ir::Shape& shape) const;
  // `size` in the form that a shape needs. Where the program specializes, that is the constant 0, or at least 1.
  // Nothing if it is known to be negative.
  std::optional<ir::Index> dimension(const ir::Index& size);

  // Sizes follow from sizes, so their expressions grow along a graph. These two put a new symbol in the place of a long
  // one, which each call then evaluates once.
  ir::Index shortened(const ir::Index& index);
  ir::Shape shortened(ir::Shape shape);
  // The same for any size that is 0 or more, however short.
  ir::Index named(const ir::Index& size) { return defined(size, ir::Atom::Kind::kCount); }
  // A symbol that the program is to set.
  ir::Index new_set_symbol(ir::Atom::Kind kind, int64_t example);

  // The size that two sizes broadcast to, if they do.
  ir::Index broadcast_size(const ir::Index& a, const ir::Index& b);
  // 1 if `from` is `to`, and 0 if it is 1. Nothing if it is known to be neither.
  std::optional<ir::Index> broadcast_stride(const ir::Index& from, const ir::Index& to);

 private:
  using Kind = ir::Guards::Condition::Kind;

  bool proves(const ir::Index& index) const;
  bool leaves_to_run_time(const ir::Index& index) const;
  bool assume(Kind kind, const ir::Index& a, const ir::Index& b);
  bool decide(Kind kind, const ir::Index& index, bool in_example);
  ir::Index symbol(const ir::Guards::Source& source, int64_t example);
  int unused_symbol();
  ir::Index defined(const ir::Index& value, ir::Atom::Kind kind);
  bool is_defined(const ir::Atom& atom) const;
  ir::Index resolved(const ir::Index& index);
  void unify(const ir::Index& a, const ir::Index& b, const std::string& failure);
  bool rename(const ir::Index& symbol, const ir::Index& value, const std::string& failure);
  void record(Kind kind, const ir::Index& index, const std::string& failure = "");

  std::span<const ir::Example> examples_;
  Generality generality_;
  std::vector<Decision> decisions_;
  bool is_for_gpu_ = false;
  bool is_standalone_ = false;
  size_t most_unusual_questions_ = 0;
  std::set<Hash> unusual_questions_;
  bool has_unusual_case_ = false;
  std::string op_;

  ir::Guards guards_;
  SetSizes sets_;
  HashSet recorded_;
  HashMap<int> symbol_ids_;   // By source.
  HashMap<ir::Index> names_;  // Of the definitions.
  std::vector<int> own_ids_;  // Of the symbols that are defined or set. They serve again in the next lowering.
  size_t used_ids_ = 0;
  HashMap<ir::Indices> broadcast_parts_;  // By symbol.

  struct Equality {
    ir::Index value;
    std::string failure;
  };
  std::map<int, Equality> equal_to_;  // By symbol.
  std::set<int> positive_;
  bool has_learned_ = false;
};

}  // namespace xlalite::ops
