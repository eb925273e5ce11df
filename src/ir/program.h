// The tensor IR with loops and branches around it. The graphs stay pure, and pass their values on in variables.
#pragma once

#include <variant>

#include "ir/interpret.h"
#include "ir/tensor.h"

namespace xlalite::ir {

struct Step;
using Steps = std::vector<Step>;

// Computes all outputs, and only then gives each to its variable. If a check is false, the whole program is void.
struct Assign {
  Graph graph;
  std::vector<Tensor> variables;
};

struct While {
  Tensor condition;  // A bool variable.
  Steps body;
};

struct Branch {
  Tensor choice;  // An i32 variable, with the place of one of the cases.
  std::vector<Steps> cases;
};

struct Step {
  std::variant<Assign, While, Branch> what;
};

// A variable is an input whose id is at least `first_variable`. One that is never assigned has arbitrary elements.
struct Program {
  Graph graph;  // It runs after the steps, and gives the results.
  Steps steps = {};
  int first_variable = 0;
};

std::string to_text(const Program& program);

Results interpret(const Program& program, std::span<const int64_t> symbols, std::vector<Literal> inputs);

}  // namespace xlalite::ir
