#include "ir/program.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/error.h"
#include "ir/print.h"

namespace xlalite::ir {
namespace {

std::string indented(const std::string& lines) {
  std::string result;
  for (const auto& line : std::views::split(lines, '\n')) {
    if (!line.empty()) result += "  " + std::string(line.begin(), line.end()) + "\n";
  }
  return result;
}

std::string text_of_value(const HostCall::Value& value) {
  return text("{}{}{}", value.type, value.shape, value.slot < 0 ? "" : text(" in {}", value.slot));
}

std::string text_of_statements(const Statements& statements) {
  const auto id_of = [](const Tensor& variable) { return text("{}", variable->id); };
  const auto in_braces = [](const Statements& inner) { return text("{{\n{}}}", indented(text_of_statements(inner))); };
  std::string printed;
  for (const Statement& statement : statements) {
    if (const auto* assign = std::get_if<Assign>(&statement.what)) {
      printed += text("assign [{}] {{\n{}}}\n", join(assign->variables, ", ", id_of), indented(to_text(assign->graph)));
    } else if (const auto* loop = std::get_if<While>(&statement.what)) {
      printed +=
          text("{} {} {}\n", loop->commits ? "commit while" : "while", loop->condition->id, in_braces(loop->body));
    } else if (const auto* set = std::get_if<Set>(&statement.what)) {
      const auto vector_of = [](const Indices& all) { return sizes(DType::kI64, {std::ssize(all)}, all); };
      const Graph lists{{vector_of(set->sizes.symbols), vector_of(set->sizes.values), vector_of(set->sizes.limits)},
                        {}};
      printed += text("set [{}] {{\n{}}}\n", set->source ? id_of(set->source) : "", indented(to_text(lists)));
    } else if (const auto* host = std::get_if<Host>(&statement.what)) {
      printed += text("host {} ({}) ({}) [{}] {{\n{}}}\n", host->call.id,
                      join(host->call.operands, ", ", text_of_value), join(host->call.results, ", ", text_of_value),
                      join(host->variables, ", ", id_of), indented(to_text(Graph{host->reads, {}})));
    } else {
      const auto& [choice, cases] = std::get<Branch>(statement.what);
      printed += text("branch {} {}\n", choice->id, join(cases, " ", in_braces));
    }
  }
  return printed;
}

class StatementInterpreter {
 public:
  StatementInterpreter(std::span<const int64_t> symbols, std::vector<Literal> inputs, const HostFunction& host)
      : symbols_(symbols.begin(), symbols.end()), values_(std::move(inputs)), host_(host) {}

  Results evaluate(const Graph& graph) {
    for (const Tensor& tensor : tensors_in_order(graph)) {
      if (tensor->kind == TensorKind::kInput) resize(tensor);
    }
    return interpret(graph, symbols_, values_);
  }

  bool run(const Statements& statements) {
    return std::ranges::all_of(statements,
                               [&](const Statement& statement) { return std::visit(*this, statement.what); });
  }

  bool operator()(const Assign& assign) {
    Results results = evaluate(assign.graph);
    if (!results.checks_hold) return false;
    for (size_t place = 0; const Tensor& variable : assign.variables)
      value_of(variable) = std::move(results.outputs[place++]);
    return true;
  }

  bool operator()(const While& loop) {
    while (value_of(loop.condition).at(0).as_bool()) {
      if (!run(loop.body)) return loop.commits;
    }
    return true;
  }

  bool operator()(const Branch& branch) { return run(branch.cases.at(value_of(branch.choice).at(0).as_int())); }

  bool operator()(const Set& set) {
    return !set.sizes.apply(symbols_, set.source ? value_of(set.source).at(0).as_int() : 0);
  }

  bool operator()(const Host& host) {
    if (!host_) throw Unsupported("it calls one of TensorFlow's kernels");
    std::optional<std::vector<Literal>> results = host_(host.call.id, evaluate({host.reads, {}}).outputs);
    if (!results) return false;
    for (size_t place = 0; const Tensor& variable : host.variables)
      value_of(variable) = std::move(results->at(place++));
    return true;
  }

 private:
  Literal& value_of(const Tensor& input) {
    while (std::ssize(values_) <= input->id) values_.emplace_back(DType::kBool, Dims{0});
    return values_[input->id];
  }

  // A variable starts as zeros, and grows by zeros.
  void resize(const Tensor& input) {
    Literal& value = value_of(input);
    Dims dims = ir::evaluate(input.shape(), symbols_);
    if (value.size() > 0 && value.size() == xlalite::element_count(dims)) return;
    Literal resized(input.type(), std::move(dims));
    for (int64_t at = 0; at < std::min(value.size(), resized.size()); ++at) resized.set(at, value.at(at));
    value = std::move(resized);
  }

  Dims symbols_;
  std::vector<Literal> values_;
  const HostFunction& host_;
};

}  // namespace

int first_unused_variable(const Program& program) {
  int first = program.first_variable;
  if (program.statements.empty()) return first;
  const auto note = [&](const Tensor& tensor) {
    if (tensor->kind == TensorKind::kInput) first = std::max(first, tensor->id + 1);
  };
  std::ranges::for_each(tensors_in_order(program.graph), note);
  for_each_assign(program.statements,
                  [&](const Assign& assign) { std::ranges::for_each(tensors_in_order(assign.graph), note); });
  for (const int id : assigned_in(program.statements)) first = std::max(first, id + 1);
  return first;
}

void rewrite_loops(Statements& statements,
                   const std::function<void(While&, Statements& before, Statements& after)>& rewrite) {
  for (Statement& statement : std::exchange(statements, {})) {
    Statements after;
    if (auto* branch = std::get_if<Branch>(&statement.what)) {
      for (Statements& inner : branch->cases) rewrite_loops(inner, rewrite);
    } else if (auto* loop = std::get_if<While>(&statement.what)) {
      rewrite_loops(loop->body, rewrite);
      rewrite(*loop, statements, after);
    }
    statements.push_back(std::move(statement));
    std::ranges::move(after, std::back_inserter(statements));
  }
}

std::string to_text(const Program& program) {
  if (program.statements.empty()) return to_text(program.graph);
  return text("variables {} {{\n{}}}\n{}", program.first_variable, indented(text_of_statements(program.statements)),
              to_text(program.graph));
}

void for_each_statement(std::span<const Statement> statements, const std::function<void(const Statement&)>& visit) {
  for (const Statement& statement : statements) {
    visit(statement);
    if (const auto* loop = std::get_if<While>(&statement.what)) {
      for_each_statement(loop->body, visit);
    } else if (const auto* branch = std::get_if<Branch>(&statement.what)) {
      for (const Statements& inner : branch->cases) for_each_statement(inner, visit);
    }
  }
}

void for_each_assign(std::span<const Statement> statements, const std::function<void(const Assign&)>& visit) {
  for_each_statement(statements, [&](const Statement& statement) {
    if (const auto* assign = std::get_if<Assign>(&statement.what)) visit(*assign);
  });
}

void change_assigns(Statements& statements, const std::function<void(Assign&)>& change) {
  for_each_assign(statements, [&](const Assign& assign) { change(const_cast<Assign&>(assign)); });
}

std::set<int> assigned_in(std::span<const Statement> statements) {
  std::set<int> ids;
  const auto add = [&](const auto& what) {
    if constexpr (requires { what.variables; }) {
      for (const Tensor& variable : what.variables) ids.insert(variable->id);
    }
  };
  for_each_statement(statements, [&](const Statement& statement) { std::visit(add, statement.what); });
  return ids;
}

bool has_set(std::span<const Statement> statements) {
  bool has_one = false;
  for_each_statement(statements,
                     [&](const Statement& statement) { has_one |= std::holds_alternative<Set>(statement.what); });
  return has_one;
}

std::set<int> symbols_set_in(std::span<const Statement> statements) {
  std::set<int> ids;
  for_each_statement(statements, [&](const Statement& statement) {
    const auto* set = std::get_if<Set>(&statement.what);
    for (const Index& symbol : set == nullptr ? Indices() : set->sizes.symbols) ids.insert(symbol.as_atom()->id);
  });
  return ids;
}

Results interpret(const Program& program, std::span<const int64_t> symbols, std::vector<Literal> inputs,
                  const HostFunction& host) {
  StatementInterpreter interpreter(symbols, std::move(inputs), host);
  return interpreter.run(program.statements) ? interpreter.evaluate(program.graph) : Results{{}, false};
}

}  // namespace xlalite::ir
