// Builds the statements of a program while its ops are lowered. Tensors stay lazy until a loop or a branch begins.
#pragma once

#include "ir/program.h"
#include "ops/control/list_values.h"

namespace xlalite::ops {

class ProgramBuilder {
 public:
  // Lowers a body or a condition. It may build statements of its own.
  using Function = std::function<Values(Values)>;

  // Says that the values are needed later, for as long as it lives.
  class Needed {
   public:
    Needed(ProgramBuilder& builder, Values& values) : builder_(builder) { builder.needed_.push_back(&values); }
    ~Needed() { builder_.needed_.pop_back(); }
    Needed(const Needed&) = delete;
    Needed& operator=(const Needed&) = delete;

   private:
    ProgramBuilder& builder_;
  };

  explicit ProgramBuilder(Lowering& lowering) : lowering_(lowering) {}

  // Computes all that is needed later, and puts variables in its place.
  void store_needed();
  // The same for one tensor, and with no look at what else needs its operands.
  Tensor store(const Tensor& tensor);
  // Computes an integer scalar, and sets a new symbol to it.
  Index read_size(const Expr& scalar, ir::Atom::Kind kind, int64_t usual);
  // Whether size expressions can still give the tensor from sizes and inputs, wherever it is used.
  bool is_size_math(const Tensor& tensor);

  // `changes` tells the values that the body may change. Gives the values after the loop.
  Values add_loop(Values starts, const std::vector<bool>& changes, const Function& condition, const Function& body,
                  std::optional<Index> iterations);
  // `choice` is the place of one of the cases.
  Values add_branch(const Tensor& choice, Values arguments, std::span<const Function> cases);
  // `operands` are those that go in buffers.
  void add_host_call(ir::Host host, Values operands);

  ir::Statements take_statements();

 private:
  // A body whose results are not assigned yet.
  struct Region {
    ir::Statements statements;
    std::vector<Tensor> checks;
    Values results;
  };

  // Tensors, each with the variable that is to get it.
  struct Assignments {
    void add_sizes(const Indices& more_symbols, const Indices& more_sizes) {
      symbols = ir::joined({symbols, more_symbols});
      sizes = ir::joined({sizes, more_sizes});
    }

    std::vector<Tensor> values;
    std::vector<Tensor> variables;
    // The symbols of the variables that get another shape, and their new values.
    Indices symbols = {};
    Indices sizes = {};
  };

  Region lowered_apart(const std::function<Values()>& lower);
  void add_assignment(Assignments& assignments, const Tensor& variable, const Tensor& value);
  void finish(ir::Statements& statements, std::vector<Tensor>& checks, Assignments assignments);
  Values with_condition(Values values, const Function& condition);
  bool open_axes_that_differ(Shape& shape, Shape& open, const Tensor& value);

  Lowering& lowering_;
  ir::Statements statements_;
  std::vector<Values*> needed_;
  size_t first_needed_ = 0;  // Those before it are outside the region, and stored.
  int first_of_loop_ = -1;   // The first variable of the innermost loop.
  HashMap<bool> is_size_math_;
  std::map<int, Shape> open_sizes_;  // For each variable whose shape changes: its own symbols, and 0 for other axes.
};

}  // namespace xlalite::ops
