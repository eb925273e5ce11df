// The text form of the IR. docs/ir.md describes it, and parse.h reads it back.
#pragma once

#include <array>
#include <string>

#include "ir/tensor.h"

namespace xlalite::ir {

// The word that declares each kind of symbol, in the order of Atom::Kind.
inline constexpr std::array<std::string_view, 3> kSymbolWords = {"size", "count", "integer"};

std::string to_text(const Index& index);
std::string to_text(const Shape& shape);
std::string to_text(const Graph& graph);

// Prints expressions whose tensors have been given names.
class Printer {
 public:
  void name(const Tensor& tensor, std::string name) { tensors_[tensor.hash()] = std::move(name); }
  // One without a name is a kernel's buffer.
  std::string name_of(const Tensor& tensor) const;

  // Shared subexpressions and the values inside indices come first, as `let v0 = ... in`.
  std::string expression(const Expr& root);
  std::string index(const Index& index);
  // As in `i0 < n, i1 < 3`.
  std::string loops(std::span<const Index> axes);

 private:
  std::string name_shared(const Expr& root);
  std::string polynomial(const Index& index);
  std::string atom(const Atom& atom);
  std::string operand(const Expr& expr);
  std::string definition(const Expr& expr);

  HashMap<std::string> tensors_;
  HashMap<std::string> shared_;
};

}  // namespace xlalite::ir
