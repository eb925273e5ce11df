// A program is the tensor IR with statements around it, for loops, branches, new sizes and host calls. Each graph stays
// pure, and passes its results on in variables. docs/ir.md has an example.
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

// Computes all outputs of the graph, and only then stores each in its variable. If a check is false, the whole program
// fails and has no results. A variable may get a value of another size, if the next statement sets the symbols of its
// shape to match.
struct Assign {
  Graph graph;
  std::vector<Tensor> variables;
};

// Runs the body for as long as the condition is true.
struct While {
  Tensor condition;  // A bool variable.
  Statements body;
  // A loop that commits survives a failed check in its body: it ends, with the values that it had before that
  // iteration. The runtime may also end it after any iteration. It must be the program's last statement, and only the
  // last statement of its body may assign the variables that the results read.
  bool commits = false;
  // How often it runs, if sizes tell. This is not printed, since it follows from the statements.
  std::optional<Index> iterations = std::nullopt;
};

// Runs one of the cases.
struct Branch {
  Tensor choice;  // An i32 variable that holds the place of that case.
  std::vector<Statements> cases;
};

// Gives symbols new values. If a limit is negative afterwards, that counts as a failed check. A variable whose shape
// uses those symbols keeps its elements in their flat order, and any new elements are arbitrary.
struct Set {
  Tensor source = {};  // An i64 variable with the value of the first symbol, or null.
  NewSizes sizes = {};
  std::vector<std::string> failures = {};  // A message for each limit. They are not printed.
};

// Makes a host call. `reads` and `variables` stand for those of its operands and results that are passed in buffers. A
// complex one has a last axis for its two parts.
struct Host {
  HostCall call = {};
  std::vector<Tensor> reads = {};      // Each is already stored, and needs no kernel.
  std::vector<Tensor> variables = {};  // No other statement assigns them.
};

struct Statement {
  std::variant<Assign, While, Branch, Set, Host> what;
};

// A variable is an input whose id is at least `first_variable`. Its elements are arbitrary until it is assigned.
struct Program {
  Graph graph;  // It runs after the statements, and gives the results.
  Statements statements = {};
  int first_variable = 0;
  Indices size_limits = {};  // As in Plan. They are not printed.
};

// These also look inside loops and branches.
void for_each_statement(std::span<const Statement> statements, const std::function<void(const Statement&)>& visit);
void for_each_assign(std::span<const Statement> statements, const std::function<void(const Assign&)>& visit);
void change_assigns(Statements& statements, const std::function<void(Assign&)>& change);
std::set<int> assigned_in(std::span<const Statement> statements);
bool has_set(std::span<const Statement> statements);
std::set<int> symbols_set_in(std::span<const Statement> statements);
int first_unused_variable(const Program& program);
// Calls `rewrite` for each loop, inner ones first. `before` holds the statements in front of the loop. `after` starts
// empty, and what is added to it comes after the loop.
void rewrite_loops(Statements& statements,
                   const std::function<void(While&, Statements& before, Statements& after)>& rewrite);

std::string to_text(const Program& program);

// Stands in for TensorFlow's kernels. It gives the results that are passed in buffers, or nothing if the kernel fails.
using HostFunction = std::function<std::optional<std::vector<Literal>>(int id, const std::vector<Literal>& operands)>;

Results interpret(const Program& program, std::span<const int64_t> symbols, std::vector<Literal> inputs,
                  const HostFunction& host = nullptr);

}  // namespace xlalite::ir
