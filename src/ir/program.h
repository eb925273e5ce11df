// The tensor IR with loops and branches around it. The graphs stay pure, and pass their values on in variables.
#pragma once

#include <set>
#include <variant>

#include "ir/host_call.h"
#include "ir/interpret.h"
#include "ir/new_sizes.h"
#include "ir/tensor.h"

namespace xlalite::ir {

struct Statement;
using Statements = std::vector<Statement>;

// Computes all outputs, and only then gives each to its variable. If a check is false, the whole program is void. A
// variable may get a value of another size, if the next statement sets the symbols of its shape to fit.
struct Assign {
  Graph graph;
  std::vector<Tensor> variables;
};

struct While {
  Tensor condition;  // A bool variable.
  Statements body;
  // If a check fails in its body, the program is not void: the loop ends with the values of that iteration's start. It
  // may also be told to end after any iteration. It must be the last statement, and only the last statement of its body
  // may assign the variables that the results read.
  bool commits = false;
  std::optional<Index> iterations =
      std::nullopt;  // If sizes tell. It is not printed, as it follows from the statements.
};

struct Branch {
  Tensor choice;  // An i32 variable, with the place of one of the cases.
  std::vector<Statements> cases;
};

// Gives symbols new values, and fails like a check if a limit is negative then. A variable whose shape uses those
// symbols keeps its elements in their flat order, and any further ones are arbitrary.
struct Set {
  Tensor source = {};  // An i64 variable, which the first symbol reads. It may be null.
  NewSizes sizes = {};
  std::vector<std::string> failures = {};  // For each limit. They are not printed.
};

// The tensors stand for the operands and the results that are in buffers. A complex one has a last axis of two parts.
struct Host {
  HostCall call = {};
  std::vector<Tensor> reads = {};      // None is computed.
  std::vector<Tensor> variables = {};  // No other statement assigns them.
};

struct Statement {
  std::variant<Assign, While, Branch, Set, Host> what;
};

// A variable is an input whose id is at least `first_variable`. One that is never assigned has arbitrary elements.
struct Program {
  Graph graph;  // It runs after the statements, and gives the results.
  Statements statements = {};
  int first_variable = 0;
  Indices size_limits = {};  // As in Plan. They are not printed.
};

// At any depth.
void for_each_statement(std::span<const Statement> statements, const std::function<void(const Statement&)>& visit);
void for_each_assign(std::span<const Statement> statements, const std::function<void(const Assign&)>& visit);
void change_assigns(Statements& statements, const std::function<void(Assign&)>& change);
std::set<int> assigned_in(std::span<const Statement> statements);
bool has_set(std::span<const Statement> statements);
std::set<int> symbols_set_in(std::span<const Statement> statements);
int first_unused_variable(const Program& program);
// Calls `rewrite` for each loop, inner ones first. `before` has the statements in front of it, and `after` starts
// empty.
void rewrite_loops(Statements& statements,
                   const std::function<void(While&, Statements& before, Statements& after)>& rewrite);

std::string to_text(const Program& program);

// Gives the results that are in buffers, or nothing if the kernel fails.
using HostFunction = std::function<std::optional<std::vector<Literal>>(int id, const std::vector<Literal>& operands)>;

Results interpret(const Program& program, std::span<const int64_t> symbols, std::vector<Literal> inputs,
                  const HostFunction& host = nullptr);

}  // namespace xlalite::ir
