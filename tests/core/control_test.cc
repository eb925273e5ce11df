// Random programs with loops and branches, as native code and in the interpreter.
#include <gmock/gmock.h>

#include "compiler/serialize.h"
#include "harness.h"
#include "ir/parse.h"
#include "ir/verify.h"

namespace xlalite::ir {
namespace {

// Its variables swap, update each other in place and scatter into themselves, so that few can share their memory.
class RandomProgram {
 public:
  RandomProgram(uint64_t seed, const Index& columns) : random_(seed), shape_{kRows, columns} {}

  Program draw(bool commits) {
    Assign start;
    for (int left = 4; left > 0; --left) {
      start.variables.push_back(tables_.emplace_back(variable(DType::kI32, shape_)));
      start.graph.outputs.push_back(input(below(kInputs), DType::kI32, shape_));
    }
    Program program{.graph = {}, .statements = {{start}}, .first_variable = kInputs};
    if (commits) {
      add_loop_that_commits(program);
    } else {
      std::ranges::copy(statements(0), std::back_inserter(program.statements));
      program.graph.outputs = {table(), table(), value()};
    }
    return program;
  }

  static constexpr int kInputs = 2;
  static constexpr int kRows = 5;

 private:
  int below(int count) { return static_cast<int>(random_() % count); }
  Tensor variable(DType type, const Shape& shape) { return input(next_variable_++, type, shape); }
  Tensor table() { return below(6) == 0 ? input(below(kInputs), DType::kI32, shape_) : tables_[below(4)]; }
  Expr small_number() { return table()({below(kRows), 0}) & 3.0; }
  static Tensor scalar(const Expr& value) {
    return map({}, [&](const Indices&) { return value; });
  }

  Tensor value() {
    Tensor a = below(4) == 0 ? value() : table();
    const Tensor b = table();
    const Expr row = cast(DType::kI64, small_number());
    switch (below(5)) {
      case 0: return a;
      case 1: return map(shape_, [&](const Indices& i) { return a(i) * 3.0 + b(i); });
      case 2: return map(shape_, [&](const Indices& i) { return a(i) ^ (b({kRows - 1 - i[0], i[1]}) >> 1.0); });
      case 3:
        a = scan(Op::kAdd, {1, some_rows_, shape_[1]}, [&](const Indices& i) { return a({i[1], i[2]}); });
        return reduce(Op::kAdd, shape_, {some_rows_},
                      [&](const Indices& i, const Indices& k) { return a({0, k[0], i[1]}) ^ b(i); });
      default:
        return scatter(Op::kAdd, {kRows, shape_[1], 1},
                       [&](const Indices& i) { return apply(Op::kPut, {row, b({1, i[1]}) + 1.0, a({i[0], i[1]})}); });
    }
  }

  Assign assignment() {
    Assign assign;
    for (const Tensor& target : tables_) {
      if (below(2) == 0) continue;
      assign.variables.push_back(target);
      assign.graph.outputs.push_back(value());
    }
    if (below(12) == 0) assign.graph.checks.push_back(scalar((table()({0, 0}) & 31.0) > 0.0));
    return assign;
  }

  // Its body works on variables of its own, and gives them back in its last statement.
  void add_loop_that_commits(Program& program) {
    const std::vector<Tensor> carried = program.graph.outputs = tables_;
    for (Tensor& own : tables_) own = variable(DType::kI32, shape_);
    const Tensor number = variable(DType::kI32, {});
    if (below(2) == 0) some_rows_ = Index::size_symbol(1, 4);
    While loop{variable(DType::kBool, {}), statements(1), true};
    if (!some_rows_.is_constant()) {
      const Set set{variable(DType::kI64, {}), {{some_rows_}, {}, {some_rows_ - 1 - below(3)}}, {""}};
      loop.body.insert(loop.body.begin(),
                       {{Assign{{{scalar(cast(DType::kI64, number({})))}, {}}, {set.source}}}, {set}});
    }
    program.statements.push_back(
        {Assign{{{scalar(constant(DType::kI32, 4)), scalar(boolean(true))}, {}}, {number, loop.condition}}});
    loop.body.insert(loop.body.begin(), {Assign{{carried, {}}, tables_}});
    Assign last{{{value(), tables_[1], value(), tables_[3], scalar(number({}) - 1.0), scalar(number({}) > 1.0)},
                 {scalar((table()({0, 0}) & 7.0) > 0.0)}},
                carried};
    last.variables.insert(last.variables.end(), {number, loop.condition});
    loop.body.push_back({std::move(last)});
    program.statements.push_back({std::move(loop)});
  }

  Statements statements(int depth) {
    Statements result;
    for (int left = 1 + below(3); left > 0; --left) {
      const int kind = depth == 2 ? 0 : below(3);
      const Tensor number = variable(DType::kI32, {});
      if (kind == 0) {
        result.push_back({assignment()});
      } else if (kind == 1) {
        result.push_back({Assign{{{scalar(small_number() & 1.0)}, {}}, {number}}});
        result.push_back(
            {Branch{number, {statements(depth + 1), below(2) == 0 ? Statements() : statements(depth + 1)}}});
      } else {
        const Tensor goes_on = variable(DType::kBool, {});
        const auto counting = [&](const Expr& count) {
          return Assign{{{scalar(count), scalar(count > 0.0)}, {}}, {number, goes_on}};
        };
        result.push_back({counting(small_number())});
        While loop{goes_on, statements(depth + 1)};
        loop.body.push_back({counting(number({}) - 1.0)});
        result.push_back({std::move(loop)});
      }
    }
    return result;
  }

  std::mt19937_64 random_;
  Shape shape_;
  Index some_rows_ = kRows;
  std::vector<Tensor> tables_;
  int next_variable_ = kInputs;
};

TEST(Programs, WithLoopsAndBranchesMatchTheInterpreter) {
  int finished = 0;
  const int programs = std::getenv("XLALITE_PROGRAMS") == nullptr ? 60 : std::stoi(std::getenv("XLALITE_PROGRAMS"));
  for (int seed = 0; seed < programs; ++seed) {
    // Kernels that are inlined, on the stack and in memory; and kernels that are called, and that threads share.
    const int64_t columns = std::array{3, 40, 11, 2500}[seed % 4];
    const std::string printed =
        to_text(RandomProgram(seed, seed % 4 == 2 ? Index::size_symbol(0, 9) : columns).draw(seed % 3 == 0));
    const Program program = parse_program(printed);
    ASSERT_EQ(to_text(program), printed);
    std::mt19937_64 random(seed);
    std::vector<Literal> inputs;
    while (inputs.size() < RandomProgram::kInputs)
      inputs.push_back(harness::random_literal(DType::kI32, {RandomProgram::kRows, columns}, random));
    const cpu::Backend& backend = harness::backend_for();
    const runtime::Executable compiled = backend.compile(program);
    compiler::CacheEntry entry = compiler::decode(compiler::encode({{}, {}, compiled.layout, backend.save(compiled)}));
    const Results expected = interpret(program, Dims{columns, 4}, inputs);
    Results actual =
        harness::run(backend.load(std::move(entry.layout), entry.objects), program.graph, Dims{columns, 4}, inputs);
    if (!actual.checks_hold) actual.outputs.clear();
    ASSERT_EQ(harness::difference(actual, expected), "") << seed << "\n" << to_text(program);
    finished += expected.checks_hold ? 1 : 0;
  }
  EXPECT_GT(finished, programs / 2);
}

TEST(Programs, CallTheHostInTheirOrderAndStopWhereItFails) {
  const std::string printed = to_text(parse_program(R"(variables 1 {
    assign [1, 2] { x = input 0 f32[2] c = map [] less(x[0], 9) output x output c }
    while 2 {
      host 7 (c64[], opaque[3] in 5) (f32[2], opaque[] in 6) [3] { x = input 1 f32[2] output x }
      assign [1, 2] { y = input 3 f32[2] c = map [] less(y[0], 9) output y output c }
    }
  } y = input 1 f32[2])"));
  const Program program = parse_program(printed);
  verify(program);
  EXPECT_EQ(to_text(program), printed);
  int calls = 0;
  const auto doubled_up_to = [&](double most) {
    return [&calls, most](int id, std::vector<Literal> operands) -> std::optional<std::vector<Literal>> {
      calls += id == 7 ? 1 : 0;
      const double next = 2 * operands.at(0).at(0).as_double();
      operands[0].set(0, Scalar::from_double(DType::kF32, next));
      return next > most ? std::nullopt : std::optional(operands);
    };
  };
  Literal start(DType::kF32, {2});
  start.set(0, Scalar::from_double(DType::kF32, 1));
  EXPECT_EQ(interpret(program, {}, {start}, doubled_up_to(99)).outputs.at(0).at(0).as_double(), 16);
  EXPECT_FALSE(interpret(program, {}, {start}, doubled_up_to(3)).checks_hold);
  EXPECT_EQ(calls, 4 + 2);
}

std::string fault_of(const std::string& statements) {
  try {
    verify(parse_program("variables 1 {" + statements + "} y = input 1 f32[]"));
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

TEST(Programs, ThatBreakARuleAreRefused) {
  using testing::HasSubstr;
  const std::string start = "assign [1, 2] { x = input 0 f32[] c = map [] less(x[], 9) output x output c }";
  EXPECT_EQ(fault_of(start + "commit while 2 {" + start + "}"), "");
  EXPECT_THAT(fault_of("assign [0] { x = input 0 f32[] output x }"), HasSubstr("no variable"));
  EXPECT_THAT(fault_of("assign [1, 1] { x = input 0 f32[] output x output x }"), HasSubstr("twice"));
  EXPECT_THAT(fault_of("assign [1] { x = input 0 f32[3] output x }"), HasSubstr("is a f32[3] and a f32[]"));
  EXPECT_THAT(fault_of("assign [1] { x = input 0 f32[] }"), HasSubstr("expected 1"));
  EXPECT_THAT(fault_of("while 2 {}"), HasSubstr("no statement has assigned"));
  EXPECT_THAT(fault_of(start + "branch 2 {}"), HasSubstr("is a bool[] and a i32[]"));
  EXPECT_THAT(fault_of(start + "commit while 2 {" + start + "}" + start), HasSubstr("not the last statement"));
  EXPECT_THAT(fault_of(start + "commit while 2 {" + start + start + "}"), HasSubstr("before its last statement"));
  EXPECT_THAT(fault_of(start + "set [] { a = sizes i64[1] {n + 1} output a output a output a }"),
              HasSubstr("a set lacks"));
  EXPECT_THAT(fault_of(start + "while 2 { assign [1] {"), HasSubstr("line 1"));
}

}  // namespace
}  // namespace xlalite::ir
