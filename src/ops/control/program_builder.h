// Builds the statements of a program while its ops are lowered. A tensor is only an expression until a loop, a branch
// or a host call begins. An `assign` then stores all that is needed later, so the ops between two such points can fuse.
#pragma once

#include "ir/program.h"
#include "ops/control/list_values.h"

namespace xlalite::ops {

class ProgramBuilder {
 public:
  // Lowers a body or a condition, and may add statements of its own.
  using Function = std::function<Values(Values)>;

  // While it lives, the values count as needed later.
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

  // Adds an `assign` that computes all values that are needed later, and replaces each of them by its variable.
  void store_needed();
  // Stores one tensor, and gives its variable. Operands that others need too are computed again for those.
  Tensor store(const Tensor& tensor);
  // Computes an integer scalar, and sets a new symbol to it.
  Index read_size(const Expr& scalar, ir::Atom::Kind kind, int64_t usual);
  // Whether size expressions can give the tensor from sizes and inputs wherever it is used, so that it needs no
  // variable.
  bool is_size_math(const Tensor& tensor);

  // Adds a `while`, and gives the values after it. `changes` tells which values the body may change.
  Values add_loop(Values starts, const std::vector<bool>& changes, const Function& condition, const Function& body,
                  std::optional<Index> iterations);
  // Adds a `branch`, and gives its results. `choice` holds the place of the case to run.
  Values add_branch(const Tensor& choice, Values arguments, std::span<const Function> cases);
  // Adds a `host` statement. `operands` has only those that are passed in buffers.
  void add_host_call(ir::Host host, Values operands);

  ir::Statements take_statements();

 private:
  // A body whose results are not assigned yet.
  struct Region {
    ir::Statements statements;
    std::vector<Tensor> checks;
    Values results;
  };

  // The tensors of one `assign`, each with the variable that gets it.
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
  size_t first_needed_ = 0;  // Earlier entries of `needed_` are outside the current body, and already stored.
  int first_of_loop_ = -1;   // The first variable of the innermost loop.
  HashMap<bool> is_size_math_;
  // For each variable whose shape changes, this has a symbol for each axis that changes and 0 for the others.
  std::map<int, Shape> open_sizes_;
};

}  // namespace xlalite::ops
