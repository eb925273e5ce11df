// Reads the text form of the tensor IR and of programs (docs/ir.md).
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/program.h"

namespace xlalite::ir {

struct ParsedGraph {
  Graph graph;
  std::vector<std::string> symbols;  // Their names, by id.
  std::vector<Tensor> inputs;        // In the order of the text.
};

// Throws InvalidInput, with the line.
ParsedGraph parse(std::string_view source);
Program parse_program(std::string_view source);

}  // namespace xlalite::ir
