// Answers questions about sizes from one example call, and records each answer as a guard.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "ir/guards.h"
#include "ir/tensor.h"

namespace xlalite::ops {

enum class Generality : uint8_t {
  kFixedSizes,  // Every size is a constant.
  kOpenSizes,   // Sizes are symbols. Those that are equal in the example are taken to be equal where they meet.
  kAnySizes,    // Broadcasting and clamping are left to run time too.
};

class Assumptions {
 public:
  Assumptions(std::span<const ir::Example> examples, Generality generality)
      : examples_(examples), generality_(generality) {}

  // Forgets the guards, but keeps what they showed about symbols. False if nothing new was shown.
  bool restart();
  void forget_guards();
  const ir::Guards& guards() const { return guards_; }

  // `declared` is the shape that the graph gives the input. Call for each input, in order.
  ir::Shape input_shape(int input, const std::optional<Dims>& declared);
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
  // A size that starts as that element, and that a loop sets in each iteration: one of `moving_symbols`, less 1.
  ir::Index moving_element(int input, int64_t offset);
  // The others among them are defined by earlier ones.
  const ir::Indices& moving_symbols() const { return moving_; }
  const ir::Index& definition_of(const ir::Index& symbol) const;
  // The guards that use those, as numbers that must not be negative.
  ir::Indices limits_of_moving_symbols() const;

  bool is_non_negative(const ir::Index& index);
  bool are_equal(const ir::Index& a, const ir::Index& b);
  bool are_equal_shapes(const ir::Shape& a, const ir::Shape& b);
  // The example's value, which the program then needs. Throws Unsupported for a size that moves.
  int64_t pin(const ir::Index& index);
  // `size` in the form that a shape needs: the constant 0, or at least 1. Nothing if it is negative.
  std::optional<ir::Index> dimension(const ir::Index& size);
  ir::Index clamp(const ir::Index& index, const ir::Index& low, const ir::Index& high);

  // Sizes follow from sizes, so their expressions grow along a graph. These two put a new symbol in the place of a long
  // one, which each call then evaluates once.
  ir::Index shortened(const ir::Index& index);
  ir::Shape shortened(ir::Shape shape);

  // For messages, each as its name and its type: the innermost op that has failed, and the first that has pinned.
  void note_end_of_op(std::string_view name, std::string_view type, bool has_failed);
  const std::string& failed_op() const { return failed_op_; }
  const std::string& pinning_op() const { return pinning_op_; }
  const Hash& pinned_values() const { return pinned_; }

  // The size that two sizes broadcast to, if they do.
  ir::Index broadcast_size(const ir::Index& a, const ir::Index& b) const;
  // 1 if `from` is `to`, and 0 if it is 1. Nothing if it is neither.
  std::optional<ir::Index> broadcast_stride(const ir::Index& from, const ir::Index& to);

 private:
  using Kind = ir::Guards::Condition::Kind;

  ir::Index symbol(const ir::Guards::Source& source, int64_t example);
  ir::Index moving_symbol(const ir::Index& value);
  ir::Index open_element(int input, int64_t offset);
  ir::Index defined(const ir::Index& value, bool is_positive);
  bool is_defined(const ir::Atom& atom) const;
  ir::Index resolved(const ir::Index& index);
  bool unify(const ir::Index& symbol, const ir::Index& value);
  void record(Kind kind, const ir::Index& index);

  std::span<const ir::Example> examples_;
  Generality generality_;
  ir::Guards guards_;
  HashSet recorded_;
  HashMap<int> symbol_ids_;       // By source.
  HashMap<ir::Index> names_;      // Of the definitions.
  std::vector<int> defined_ids_;  // They serve again after a restart.
  ir::Indices moving_;

  std::map<int, ir::Index> equal_to_;  // By symbol.
  std::set<int> positive_;
  bool has_learned_ = false;
  Hash pinned_;
  std::string failed_op_;
  std::string pinning_op_;
};

}  // namespace xlalite::ops
