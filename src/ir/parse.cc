#include "ir/parse.h"

#include <map>
#include <utility>

#include "base/scanner.h"
#include "ir/print.h"
#include "ir/range.h"

namespace xlalite::ir {
namespace {

constexpr int kMaxNesting = 1000;
constexpr int64_t kDefaultExample = 256;

// A bare number waits for the type of the operand beside it.
struct Operand {
  Expr expr;
  std::string number;
};

class Parser {
 public:
  explicit Parser(std::string_view source) : in_(source) {}

  ParsedGraph run() {
    result_.graph = graph_until("");
    return std::move(result_);
  }

  Program program() {
    Program program;
    if (in_.accept("variables")) {
      program.first_variable = variable_id();
      program.statements = statements();
    }
    program.graph = graph_until("");
    return program;
  }

 private:
  class Nested {
   public:
    explicit Nested(Parser& parser) : depth_(parser.depth_) {
      if (++depth_ > kMaxNesting) parser.in_.fail(text("expressions nest deeper than {}", kMaxNesting));
    }
    ~Nested() { --depth_; }
    Nested(const Nested&) = delete;
    Nested& operator=(const Nested&) = delete;

   private:
    int& depth_;
  };

  // With no `output`, the last tensor is the one output of a text. A statement may have none.
  Graph graph_until(std::string_view end) {
    tensors_.clear();
    Tensor last;
    while (in_.peek() != end) {
      try {
        if (const Tensor defined = statement()) last = defined;
      } catch (const InternalError& error) {  // The builders found a type error.
        in_.fail(error.what());
      }
    }
    if (result_.graph.outputs.empty() && last && end.empty()) result_.graph.outputs.push_back(last);
    return std::exchange(result_.graph, {});
  }

  int variable_id() { return static_cast<int>(in_.scalar(DType::kI32).as_int()); }

  Statements statements() {
    const Nested nested(*this);
    Statements result;
    for (in_.expect("{"); !in_.accept("}");) {
      if (in_.accept("assign")) {
        result.push_back({assignment()});
      } else if (in_.accept("host")) {
        result.push_back({host()});
      } else if (in_.accept("set")) {
        result.push_back({setting()});
      } else if (in_.accept("branch")) {
        Branch branch{input(variable_id(), DType::kI32, {}), {}};
        while (in_.peek() == "{") branch.cases.push_back(statements());
        result.push_back({std::move(branch)});
      } else {
        const bool commits = in_.accept("commit");
        in_.expect("while");
        const Tensor condition = input(variable_id(), DType::kBool, {});
        result.push_back({While{condition, statements(), commits}});
      }
    }
    return result;
  }

  Assign assignment() {
    const std::vector<int> ids = in_.list("[", "]", [&] { return variable_id(); });
    in_.expect("{");
    Assign assign{graph_until("}"), {}};
    for (const Tensor& value : exactly(ids.size(), assign.graph.outputs))
      assign.variables.push_back(input(ids[assign.variables.size()], value.type(), value.shape()));
    in_.expect("}");
    return assign;
  }

  Host host() {
    const auto value = [&] {
      return HostCall::Value{in_.dtype(), indices("[", "]"), in_.accept("in") ? variable_id() : HostCall::kInBuffer};
    };
    Host host{{variable_id(), in_.list("(", ")", value), in_.list("(", ")", value)}};
    std::vector<HostCall::Value> stored = host.call.results;
    std::erase_if(stored, [](const HostCall::Value& result) { return result.slot >= 0; });
    for (const int id : exactly(stored.size(), in_.list("[", "]", [&] { return variable_id(); }))) {
      const HostCall::Value& result = stored[host.variables.size()];
      host.variables.push_back(input(id, part_type(result.type), result.stored_shape()));
    }
    in_.expect("{");
    host.reads = graph_until("}").outputs;
    in_.expect("}");
    return host;
  }

  Set setting() {
    Set set;
    for (const int id : in_.list("[", "]", [&] { return variable_id(); })) set.source = input(id, DType::kI64, {});
    in_.expect("{");
    const std::vector<Tensor> vectors = exactly(3, graph_until("}").outputs);
    in_.expect("}");
    set.sizes = {vectors[0]->sizes, vectors[1]->sizes, vectors[2]->sizes};
    set.failures.resize(set.sizes.limits.size());
    return set;
  }

  Tensor statement() {
    const std::string name = in_.name();
    if (in_.accept("=")) return tensors_[name] = definition();
    if (name == "output" || name == "check") {
      (name == "check" ? result_.graph.checks : result_.graph.outputs).push_back(tensor_named(in_.name()));
    } else if (const auto* word = std::ranges::find(kSymbolWords, name); word != kSymbolWords.end()) {
      const std::string symbol = in_.name();
      in_.expect("=");
      const int64_t example = in_.integer();
      if (!symbols_.contains(symbol)) declare(symbol, static_cast<Atom::Kind>(word - kSymbolWords.begin()), example);
    } else {
      in_.fail(text("expected '=' after '{}'", name));
    }
    return {};
  }

  Index declare(const std::string& name, Atom::Kind kind, int64_t example) {
    result_.symbols.push_back(name);
    return symbols_[name] = symbol_index(kind, static_cast<int>(result_.symbols.size()) - 1, example);
  }

  Tensor definition() {
    axes_.clear();
    shared_.clear();
    const std::string kind = in_.name();
    if (kind == "constant") return constant(in_.literal());
    if (kind == "map") {
      const Shape shape = loops();
      return map(shape, [&](const Indices&) { return expression(); });
    }
    if (kind == "scan") {
      const Op fold = operation(in_.name());
      const Shape shape = loops();
      return scan(fold, shape, [&](const Indices&) { return expression(); });
    }
    if (const std::optional<Routine> routine = routine_named(kind)) {
      const Shape shape = indices("[", "]");
      return ir::call(*routine, shape, in_.list("(", ")", [&] { return tensor_named(in_.name()); }));
    }
    if (kind == "reduce" || kind == "scatter") {
      const Op fold = operation(in_.name());
      const Shape shape = loops();
      const Shape extents = loops();
      if (kind == "scatter")
        return scatter(fold, joined({shape, extents}), [&](const Indices&) { return expression(); });
      return reduce(fold, shape, extents, [&](const Indices&, const Indices&) { return expression(); });
    }
    if (kind != "input" && kind != "weight" && kind != "sizes") in_.fail(text("'{}' is no kind of tensor", kind));
    const int id = in_.at_number() ? variable_id() : std::ssize(result_.inputs);
    const DType type = in_.dtype();
    const Shape shape = indices("[", "]");
    if (kind == "sizes") return sizes(type, shape, indices("{", "}"));
    return result_.inputs.emplace_back((kind == "weight" ? weight : input)(id, type, shape));
  }

  Shape loops() {
    return in_.list("[", "]", [&] {
      const std::string name = in_.name();
      in_.expect("<");
      Index extent = index();
      if (!axes_.emplace(name, Index::axis(static_cast<int>(axes_.size()), extent)).second) {
        in_.fail(text("two axes are named '{}'", name));
      }
      return extent;
    });
  }

  Indices indices(std::string_view open, std::string_view close) {
    return in_.list(open, close, [&] { return index(); });
  }

  Index index() {
    for (Index sum = index_product();;) {
      if (in_.accept("+")) {
        sum = sum + index_product();
      } else if (in_.accept("-")) {
        sum = sum - index_product();
      } else {
        return sum;
      }
    }
  }

  Index index_product() {
    for (Index product = index_factor();;) {
      if (in_.accept("*")) {
        product = product * index_factor();
        continue;
      }
      const bool divides = in_.accept("/");
      if (!divides && !in_.accept("%")) return product;
      const Index divisor = index_factor();
      if (is_non_negative(-divisor)) in_.fail("an index is divided by a number that is not positive");
      product = divides ? floor_div(product, divisor) : floor_mod(product, divisor);
    }
  }

  Index index_factor() {
    const Nested nested(*this);
    if (in_.at_number()) return in_.integer();
    if (in_.accept("-")) return -index_factor();
    if (in_.peek() == "(") return exactly(1, indices("(", ")"))[0];
    const std::string name = in_.name();
    if (name == "value") return Index::of_value(exactly(1, arguments())[0]);
    if (name == "min" || name == "max") {
      const Indices pair = exactly(2, indices("(", ")"));
      return name == "min" ? min(pair[0], pair[1]) : max(pair[0], pair[1]);
    }
    if (axes_.contains(name)) return axes_.at(name);
    return symbols_.contains(name) ? symbols_.at(name) : declare(name, Atom::Kind::kSize, kDefaultExample);
  }

  Expr expression() {
    while (in_.accept("let")) {
      const std::string name = in_.name();
      in_.expect("=");
      shared_[name] = typed(sum(), DType::kF32);
      in_.expect("in");
    }
    return typed(sum(), DType::kF32);
  }

  Operand sum() {
    for (Operand left = product();;) {
      const bool adds = in_.accept("+");
      if (!adds && !in_.accept("-")) return left;
      left = call(adds ? Op::kAdd : Op::kSub, {left, product()});
    }
  }

  Operand product() {
    for (Operand left = primary();;) {
      const bool multiplies = in_.accept("*");
      if (!multiplies && !in_.accept("/")) return left;
      left = call(multiplies ? Op::kMul : Op::kDiv, {left, primary()});
    }
  }

  Operand primary() {
    const Nested nested(*this);
    if (in_.accept("-")) return {{}, text("-{}", in_.next())};
    if (in_.at_number()) return {{}, std::string(in_.next())};
    if (in_.peek() == "(") return exactly(1, operands())[0];
    const std::string name = in_.name();
    if (in_.peek() == "[") return {element(tensor_named(name)), ""};
    if (shared_.contains(name)) return {shared_.at(name), ""};
    if (const std::optional<DType> type = dtype_named(name)) {
      return {constant(exactly(1, in_.list("(", ")", [&] { return in_.scalar(*type); }))[0]), ""};
    }
    const Op op = operation(name);
    if (op == Op::kIndex || op == Op::kHolds) {
      return {(op == Op::kIndex ? index_value : holds)(exactly(1, indices("(", ")"))[0]), ""};
    }
    if (op != Op::kCast && op != Op::kBitcast) return call(op, operands());
    in_.expect("(");
    const DType type = in_.dtype();
    in_.expect(",");
    const Expr value = typed(sum(), type);
    in_.expect(")");
    return {op == Op::kCast ? cast(type, value) : bitcast(type, value), ""};
  }

  Expr element(const Tensor& source) {
    const Indices position = indices("[", "]");
    return load(source, position, in_.accept("if") ? exactly(1, arguments())[0] : boolean(true));
  }

  Operand call(Op op, const std::vector<Operand>& operands) {
    DType type = DType::kF32;
    for (size_t i = op == Op::kSelect || op == Op::kPut || op == Op::kOnlyWhere ? 1 : 0; i < operands.size(); ++i) {
      if (operands[i].expr) type = operands[i].expr.type();
    }
    std::vector<Expr> values;
    values.reserve(operands.size());
    for (const Operand& operand : operands) values.push_back(typed(operand, type));
    return {apply(op, std::move(values)), ""};
  }

  Expr typed(const Operand& operand, DType type) const {
    try {
      return operand.expr ? operand.expr : constant(Scalar::parse(type, operand.number));
    } catch (const InvalidInput& error) {
      in_.fail(error.what());
    }
  }

  std::vector<Operand> operands() {
    return in_.list("(", ")", [&] { return sum(); });
  }

  std::vector<Expr> arguments() {
    return in_.list("(", ")", [&] { return typed(sum(), DType::kF32); });
  }

  template <typename Item>
  std::vector<Item> exactly(size_t count, std::vector<Item> items) const {
    if (items.size() != count) in_.fail(text("expected {} arguments, found {}", count, items.size()));
    return items;
  }

  Op operation(const std::string& name) const {
    const std::optional<Op> op = op_named(name);
    if (!op) in_.fail(text("'{}' is no operation", name));
    return *op;
  }

  Tensor tensor_named(const std::string& name) const {
    if (!tensors_.contains(name)) in_.fail(text("'{}' is not defined", name));
    return tensors_.at(name);
  }

  Scanner in_;
  ParsedGraph result_;
  std::map<std::string, Tensor> tensors_;
  std::map<std::string, Index> symbols_;
  std::map<std::string, Index> axes_;
  std::map<std::string, Expr> shared_;
  int depth_ = 0;
};

}  // namespace

ParsedGraph parse(std::string_view source) { return Parser(source).run(); }

Program parse_program(std::string_view source) { return Parser(source).program(); }

}  // namespace xlalite::ir
