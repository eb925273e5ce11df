#include "graph/text.h"

#include <unordered_map>

namespace xlalite::graph {
namespace {

struct AttributePrinter {
  std::string operator()(double number) const { return text("float({})", number); }
  std::string operator()(const std::string& content) const { return quoted_text(content); }
  std::string operator()(const Dims& numbers) const { return text("[{}]", join(numbers)); }
  std::string operator()(const std::vector<std::string>& list) const {
    return text("[{}]", join(list, ", ", quoted_text));
  }
  std::string operator()(const auto& other) const { return text("{}", other); }
};

std::string describe(const ValueType& value) {
  if (value.kind == ValueType::Kind::kVariant) return "variant";
  if (value.kind != ValueType::Kind::kTensor) return value.kind == ValueType::Kind::kHandle ? "handle" : "reference";
  if (!value.shape) return to_text(value.type);
  const auto size = [](int64_t dim) { return dim == ValueType::kOpen ? "?" : text("{}", dim); };
  return text("{}[{}]", value.type, join(*value.shape, ", ", size));
}

std::string describe(const Node& node, const Graph& graph) {
  std::vector<std::string> inputs;
  for (const auto [from, index] : node.inputs) {
    inputs.push_back(quoted_if_needed(graph[from].name) + (index == 0 ? "" : text(":{}", index)));
  }
  for (const int from : node.control_inputs) inputs.push_back("^" + quoted_if_needed(graph[from].name));
  std::string line = text("{} = {}({})", quoted_if_needed(node.name), quoted_if_needed(node.op), join(inputs));
  const auto attribute = [](const auto& entry) {
    return text("{} = {}", quoted_if_needed(entry.first), std::visit(AttributePrinter(), entry.second));
  };
  if (!node.attributes.empty()) line += text(" {{{}}}", join(node.attributes, ", ", attribute));
  if (node.is_stateful) line += " !";
  if (!node.device.empty()) line += " @" + quoted_text(node.device);
  if (!node.outputs.empty()) line += " : " + join(node.outputs, ", ", [](const ValueType& v) { return describe(v); });
  for (const auto& function : node.functions) line += text(" (\n{})", *function);
  return line + "\n";
}

class Parser {
 public:
  explicit Parser(Scanner& in) : in_(in) {}

  Module run() {
    Module module;
    while (in_.accept("@")) {
      const std::string name = in_.name();
      module.functions[name] = nodes_between("{", "}");
    }
    module.main = nodes_until("");
    return module;
  }

  Graph nodes_between(std::string_view open, std::string_view close) {
    in_.expect(open);
    Graph graph = nodes_until(close);
    in_.expect(close);
    return graph;
  }

 private:
  struct Input {
    std::string name;
    int index;  // Negative for a control edge.
  };

  Graph nodes_until(std::string_view end) {
    Graph graph;
    std::unordered_map<std::string, int> ids;
    std::vector<std::vector<Input>> inputs;
    while (in_.peek() != end) {
      Node node{.name = in_.name(), .op = {}};
      if (!ids.emplace(node.name, graph.size()).second) in_.fail(text("two nodes are named '{}'", node.name));
      in_.expect("=");
      node.op = in_.name();
      inputs.push_back(in_.list("(", ")", [&] { return input(); }));
      read_details(node);
      graph.nodes.push_back(std::move(node));
    }
    for (int id = 0; id < graph.size(); ++id) {
      Node& node = graph.nodes[id];
      for (const auto& [name, index] : inputs[id]) {
        if (!ids.contains(name) || index >= std::ssize(graph[ids.at(name)].outputs)) {
          throw InvalidInput("'{}' reads '{}:{}', which is not defined", node.name, name, std::max(index, 0));
        }
        if (index < 0) {
          node.control_inputs.push_back(ids.at(name));
        } else {
          node.inputs.push_back({ids.at(name), index});
        }
      }
    }
    return sorted(std::move(graph));
  }

  Input input() {
    if (in_.accept("^")) return {in_.name(), -1};
    std::string name = in_.name();
    return {std::move(name), in_.accept(":") ? static_cast<int>(in_.scalar(DType::kU16).as_int()) : 0};
  }

  void read_details(Node& node) {
    const auto entry = [&] {
      const std::string key = in_.name();
      in_.expect("=");
      return node.attributes.insert_or_assign(key, attribute()).second;
    };
    if (in_.peek() == "{") in_.list("{", "}", entry);
    node.is_stateful = in_.accept("!");
    if (in_.accept("@")) node.device = in_.name();
    for (bool more = in_.accept(":"); more; more = in_.accept(",")) node.outputs.push_back(value());
    while (in_.peek() == "(") {
      if (++depth_ > kMostNesting) in_.fail(text("functions nest more than {} deep", kMostNesting));
      node.functions.push_back(std::make_shared<const Graph>(nodes_between("(", ")")));
      --depth_;
    }
  }

  Attribute attribute() {
    if (in_.at_number() || in_.peek() == "-") return in_.integer();
    if (in_.peek().starts_with('"')) return in_.name();
    if (in_.peek() == "true" || in_.peek() == "false") return in_.next() == "true";
    if (in_.accept("float")) {
      in_.expect("(");
      const double number = in_.scalar(DType::kF64).as_double();
      in_.expect(")");
      return number;
    }
    Scanner ahead = in_;
    if (ahead.next() != "[") return ahead.peek() == "[" ? Attribute(in_.literal()) : Attribute(in_.dtype());
    if (ahead.peek().starts_with('"')) return in_.list("[", "]", [&] { return in_.name(); });
    return in_.list("[", "]", [&] { return in_.integer(); });
  }

  ValueType value() {
    if (in_.accept("handle")) return {.kind = ValueType::Kind::kHandle};
    if (in_.accept("variant")) return {.kind = ValueType::Kind::kVariant};
    if (in_.accept("reference")) return {.kind = ValueType::Kind::kReference};
    ValueType result{in_.dtype()};
    if (in_.peek() == "[")
      result.shape = in_.list("[", "]", [&] { return in_.accept("?") ? ValueType::kOpen : in_.integer(); });
    return result;
  }

  Scanner& in_;
  int depth_ = 0;
};

}  // namespace

std::string to_text(const Graph& graph) {
  return join(graph.nodes, "", [&](const Node& node) { return describe(node, graph); });
}

std::string to_text(const Module& module) {
  std::string printed;
  for (const auto& [name, function] : module.functions)
    printed += text("@{} {{\n{}}}\n", quoted_if_needed(name), function);
  return printed + to_text(module.main);
}

Module parse(std::string_view source) {
  Scanner in(source);
  return Parser(in).run();
}

Graph parse_function(Scanner& in) { return Parser(in).nodes_between("(", ")"); }

}  // namespace xlalite::graph
