#include "ir/print.h"

#include <algorithm>
#include <map>

#include "ir/rewrite.h"

namespace xlalite::ir {
namespace {

using Kind = Atom::Kind;

std::string_view infix_mark(Op op) {
  switch (op) {
    case Op::kAdd: return "+";
    case Op::kSub: return "-";
    case Op::kMul: return "*";
    case Op::kDiv: return "/";
    default: return "";
  }
}

std::string declare_symbols(const std::vector<Tensor>& tensors) {
  std::map<int, std::string> lines;
  const auto note = [&](const Indices& indices) {
    for (const Index& index : indices) {
      for_each_atom(index, [&](const Atom& atom) {
        if (!atom.is_symbol()) return;
        lines[atom.id] = text("{} s{} = {}\n", kSymbolWords.at(static_cast<size_t>(atom.kind)), atom.id, atom.example);
      });
    }
  };
  for (const Tensor& tensor : tensors) {
    note(tensor.shape());
    note(tensor->sizes);
    note(extents_of(tensor->axes));
    if (!tensor->body) continue;
    for (const Expr& node : nodes_in(tensor->body)) note(node->indices);
  }
  // Symbols are numbered by their place in the text, so unused ones keep theirs.
  for (int id = lines.empty() ? 0 : lines.rbegin()->first; id >= 0 && !lines.empty(); --id) {
    lines.try_emplace(id, text("size s{} = 1\n", id));
  }
  return join(lines, "", [](const auto& line) { return line.second; });
}

std::string define(const Tensor& tensor, Printer& printer) {
  switch (tensor->kind) {
    case TensorKind::kInput:
      return text("{} {} {}{}", tensor->varies == Varies::kWithWeights ? "weight" : "input", tensor->id, tensor.type(),
                  tensor.shape());
    case TensorKind::kConstant: return text("constant {}", *tensor->literal);
    case TensorKind::kSizes: return text("sizes {}{} {{{}}}", tensor.type(), tensor.shape(), join(tensor->sizes));
    case TensorKind::kMap: return text("map [{}] {}", printer.loops(tensor->axes), printer.expression(tensor->body));
    case TensorKind::kScan:
      return text("scan {} [{}] {}", tensor->fold, printer.loops(tensor->axes), printer.expression(tensor->body));
    case TensorKind::kCall:
      return text("{} {} ({})", row_of(tensor->routine).name, tensor.shape(),
                  join(tensor->operands, ", ", [&](const Tensor& t) { return printer.name_of(t); }));
    default:
      return text("{} {} [{}] [{}] {}", tensor->kind == TensorKind::kScatter ? "scatter" : "reduce", tensor->fold,
                  printer.loops(std::span(tensor->axes).first(tensor.rank())), printer.loops(reduced_axes(tensor)),
                  printer.expression(tensor->body));
  }
}

}  // namespace

std::string Printer::name_of(const Tensor& tensor) const {
  const auto found = tensors_.find(tensor.hash());
  return found == tensors_.end() ? text("b{}.{}", tensor->id, tensor.type()) : found->second;
}

std::string Printer::atom(const Atom& atom) {
  const auto grouped = [&](const Index& part) {
    return part.is_constant() || part.as_atom() != nullptr ? polynomial(part) : text("({})", polynomial(part));
  };
  switch (atom.kind) {
    case Kind::kAxis: return text("i{}", atom.id);
    case Kind::kValue: return text("value({})", operand(*atom.value));
    case Kind::kDiv: return text("({} / {})", grouped(atom.a), grouped(atom.b));
    case Kind::kMod: return text("({} % {})", grouped(atom.a), grouped(atom.b));
    case Kind::kMin: return text("min({}, {})", polynomial(atom.a), polynomial(atom.b));
    case Kind::kMax: return text("max({}, {})", polynomial(atom.a), polynomial(atom.b));
    default: return text("s{}", atom.id);
  }
}

std::string Printer::polynomial(const Index& index) {
  std::vector<std::pair<std::string, int64_t>> terms;
  for (const Term& term : index.terms()) {
    std::vector<std::string> factors;
    for (const AtomPtr& factor : term.factors) factors.push_back(atom(*factor));
    std::ranges::sort(factors);
    terms.emplace_back(join(factors, " * "), term.coefficient);
  }
  std::ranges::sort(terms);
  if (index.constant_term() != 0 || terms.empty()) terms.emplace_back("", index.constant_term());

  std::string printed;
  for (const auto& [factors, coefficient] : terms) {
    std::string number = text("{}", coefficient);
    if (!printed.empty()) printed += coefficient < 0 ? " - " : " + ";
    if (!printed.empty() && coefficient < 0) number.erase(0, 1);
    if (factors.empty()) {
      printed += number;
    } else {
      printed += number == "1" ? factors : text("{} * {}", number, factors);
    }
  }
  return printed;
}

std::string Printer::index(const Index& index) {
  std::string printed = index.reads_data() ? name_shared(index_value(index)) : "";
  printed += polynomial(index);
  shared_.clear();
  return printed;
}

std::string Printer::loops(std::span<const Index> axes) {
  return join(axes, ", ",
              [&](const Index& axis) { return text("{} < {}", index(axis), index(axis.as_atom()->extent())); });
}

std::string Printer::operand(const Expr& expr) {
  const auto found = shared_.find(expr.hash());
  if (found != shared_.end()) return found->second;
  return infix_mark(expr->op).empty() ? definition(expr) : text("({})", definition(expr));
}

std::string Printer::definition(const Expr& expr) {
  const std::vector<Expr>& operands = expr->operands;
  const auto arguments = [&] {
    return join(operands, ", ", [&](const Expr& e) { return shared_.contains(e.hash()) ? operand(e) : definition(e); });
  };
  switch (expr->op) {
    case Op::kConstant: return text("{}({})", expr.type(), expr->constant);
    case Op::kIndex:
    case Op::kHolds: return text("{}({})", expr->op, polynomial(expr->indices[0]));
    case Op::kLoad:
      return text("{}[{}]{}", name_of(expr->source),
                  join(expr->indices, ", ", std::bind_front(&Printer::polynomial, this)),
                  operands[0].is_true() ? "" : text(" if({})", arguments()));
    case Op::kCast:
    case Op::kBitcast: return text("{}({}, {})", expr->op, expr.type(), arguments());
    default:
      if (infix_mark(expr->op).empty()) return text("{}({})", expr->op, arguments());
      return text("{} {} {}", operand(operands[0]), infix_mark(expr->op), operand(operands[1]));
  }
}

std::string Printer::name_shared(const Expr& root) {
  const std::vector<Expr> nodes = nodes_in(root);
  HashMap<int> uses;
  for (const Expr& node : nodes) {
    for (const Expr& used : node->operands) ++uses[used.hash()];
    for (const Index& index : node->indices) {
      for_each_atom(index, [&](const Atom& atom) {
        if (atom.value) uses[atom.value->hash()] += 2;
      });
    }
  }
  std::string printed;
  for (const Expr& node : nodes) {
    if (uses[node.hash()] < 2 || node.is_constant()) continue;
    const std::string name = text("v{}", shared_.size());
    printed += text("let {} = {} in ", name, definition(node));
    shared_[node.hash()] = name;
  }
  return printed;
}

std::string Printer::expression(const Expr& root) {
  std::string printed = name_shared(root);
  printed += definition(root);
  shared_.clear();
  return printed;
}

std::string to_text(const Index& index) { return Printer().index(index); }
std::string to_text(const Shape& shape) { return text("[{}]", join(shape)); }

std::string to_text(const Graph& graph) {
  const std::vector<Tensor> tensors = tensors_in_order(graph);
  std::string printed = declare_symbols(tensors);
  Printer printer;
  for (const Tensor& tensor : tensors) {
    printer.name(tensor, text("t{}", &tensor - tensors.data()));
    printed += text("{} = {}\n", printer.name_of(tensor), define(tensor, printer));
  }
  for (const Tensor& check : graph.checks) printed += text("check {}\n", printer.name_of(check));
  for (const Tensor& output : graph.outputs) printed += text("output {}\n", printer.name_of(output));
  return printed;
}

}  // namespace xlalite::ir
