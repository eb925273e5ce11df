// Runs compiled code on literals, and compares it with the interpreter.
#pragma once

#include <map>
#include <random>
#include <string>

#include "cpu/backend.h"
#include "ir/interpret.h"
#include "ir/parse.h"
#include "jit/context.h"
#include "runtime/cpu_run.h"

namespace xlalite::harness {

using Sizes = std::map<std::string, int64_t>;

// Small numbers of both signs.
Literal random_literal(DType type, const Dims& dims, std::mt19937_64& random);

// All tests share these, so that they generate each micro-kernel once.
const cpu::Backend& backend_for(const cpu::Target& target = cpu::native_target());
jit::Context& context();
// The host, but its threads share even the small kernels of a test.
cpu::Target with_eager_threads(int cores);

// Every input and output ends at a page that may not be touched. The outputs are flat, and overwrite the inputs that
// they may. A program with weights runs often enough to pack its first ones; the results are the last run's.
ir::Results run(const runtime::Executable& executable, const ir::Graph& graph, std::span<const int64_t> symbols,
                std::span<const Literal> inputs, int threads = 2);

// Empty if the results agree up to rounding; else the first difference.
std::string difference(const ir::Results& actual, const ir::Results& expected);

// IR text with these numbers in the places of n and m.
std::string with_fixed_sizes(std::string_view source, int n, int m);
Dims symbols_for(const ir::ParsedGraph& parsed, const Sizes& sizes);
// Seeded by the symbols.
std::vector<Literal> inputs_for(const ir::ParsedGraph& parsed, const Dims& symbols);

// IR text, compiled once.
class Compiled {
 public:
  explicit Compiled(std::string_view source, const cpu::Target& target = cpu::native_target());

  size_t kernel_count() const { return executable_.kernel_count(); }
  // On seeded random inputs.
  ir::Results results(const Sizes& sizes, int threads) const;
  std::string difference_from_interpreter(const Sizes& sizes = {}) const;

 private:
  ir::ParsedGraph parsed_;
  runtime::Executable executable_;
  int cores_;
};

}  // namespace xlalite::harness
