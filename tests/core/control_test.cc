// Random programs with loops and branches, as native code and in the interpreter.
#include <gmock/gmock.h>

#include "compiler/serialize.h"
#include "harness.h"
#include "ir/program.h"

namespace xlalite::ir {
namespace {

// Its variables swap, update each other in place and scatter into themselves, so that few can share their memory.
class RandomProgram {
 public:
  RandomProgram(uint64_t seed, const Index& columns) : random_(seed), shape_{kRows, columns} {}

  Program draw() {
    Assign start;
    for (int left = 4; left > 0; --left) {
      start.variables.push_back(tables_.emplace_back(variable(DType::kI32, shape_)));
      start.graph.outputs.push_back(input(below(kInputs), DType::kI32, shape_));
    }
    Program program{.graph = {}, .steps = {{start}}, .first_variable = kInputs};
    std::ranges::copy(steps(0), std::back_inserter(program.steps));
    program.graph.outputs = {table(), table(), value()};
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
        return reduce(Op::kAdd, shape_, {kRows},
                      [&](const Indices& i, const Indices& k) { return a({k[0], i[1]}) ^ b(i); });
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

  Steps steps(int depth) {
    Steps result;
    for (int left = 1 + below(3); left > 0; --left) {
      const int kind = depth == 2 ? 0 : below(3);
      const Tensor number = variable(DType::kI32, {});
      if (kind == 0) {
        result.push_back({assignment()});
      } else if (kind == 1) {
        result.push_back({Assign{{{scalar(small_number() & 1.0)}, {}}, {number}}});
        result.push_back({Branch{number, {steps(depth + 1), below(2) == 0 ? Steps() : steps(depth + 1)}}});
      } else {
        const Tensor goes_on = variable(DType::kBool, {});
        const auto counting = [&](const Expr& count) {
          return Assign{{{scalar(count), scalar(count > 0.0)}, {}}, {number, goes_on}};
        };
        result.push_back({counting(small_number())});
        While loop{goes_on, steps(depth + 1)};
        loop.body.push_back({counting(number({}) - 1.0)});
        result.push_back({std::move(loop)});
      }
    }
    return result;
  }

  std::mt19937_64 random_;
  Shape shape_;
  std::vector<Tensor> tables_;
  int next_variable_ = kInputs;
};

TEST(Programs, WithLoopsAndBranchesMatchTheInterpreter) {
  int finished = 0;
  const int programs = std::getenv("XLALITE_PROGRAMS") == nullptr ? 60 : std::stoi(std::getenv("XLALITE_PROGRAMS"));
  for (int seed = 0; seed < programs; ++seed) {
    // Kernels that are inlined, on the stack and in memory; and kernels that are called, and that threads share.
    const int64_t columns = std::array{3, 40, 11, 2500}[seed % 4];
    const Program program = RandomProgram(seed, seed % 4 == 2 ? Index::size_symbol(0, 9) : columns).draw();
    std::mt19937_64 random(seed);
    std::vector<Literal> inputs;
    while (inputs.size() < RandomProgram::kInputs)
      inputs.push_back(harness::random_literal(DType::kI32, {RandomProgram::kRows, columns}, random));
    const cpu::Backend& backend = harness::backend_for();
    const runtime::Executable compiled = backend.compile(program);
    compiler::CacheEntry entry = compiler::decode(compiler::encode({{}, {}, compiled.layout, backend.save(compiled)}));
    const Results expected = interpret(program, Dims{columns}, inputs);
    Results actual =
        harness::run(backend.load(std::move(entry.layout), entry.objects), program.graph, Dims{columns}, inputs);
    if (!actual.checks_hold) actual.outputs.clear();
    ASSERT_EQ(harness::difference(actual, expected), "") << seed << "\n" << to_text(program);
    finished += expected.checks_hold ? 1 : 0;
  }
  EXPECT_GT(finished, programs / 2);
}

}  // namespace
}  // namespace xlalite::ir
