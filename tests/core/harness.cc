#include "harness.h"

#include <sys/mman.h>

#include <cmath>
#include <cstring>
#include <deque>
#include <mutex>
#include <regex>

#include "base/denormals.h"
#include "base/error.h"
#include "runtime/workers.h"

namespace xlalite::harness {
namespace {

constexpr int kRunsToPack = 3;

class GuardedBuffer {
 public:
  explicit GuardedBuffer(const Literal& content) : mapped_((content.bytes().size() / kPage + 2) * kPage) {
    start_ = static_cast<char*>(mmap(nullptr, mapped_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    ensure(start_ != MAP_FAILED && mprotect(start_ + mapped_ - kPage, kPage, PROT_NONE) == 0, "no pages for a buffer");
    data_ = start_ + mapped_ - kPage - content.bytes().size();
    std::ranges::copy(content.bytes(), data_);
  }
  ~GuardedBuffer() { munmap(start_, mapped_); }
  GuardedBuffer(const GuardedBuffer&) = delete;
  GuardedBuffer& operator=(const GuardedBuffer&) = delete;

  char* data() const { return data_; }

 private:
  static constexpr size_t kPage = 65536;
  size_t mapped_;
  char* start_;
  char* data_;
};

struct Buffers : runtime::OutputAllocator {
  void* allocate(int output, DType /*type*/) override {
    std::memset(results[output].data(), 0x55, results[output].bytes().size());
    return where[output] = owned.emplace_back(results[output]).data();
  }
  void* overwrite(int output, DType /*type*/, int input) override {
    return runs_again ? nullptr : where[output] = inputs[input]->data();
  }
  runtime::Hold hold_input(int input) override { return inputs[input]; }
  void share_input(int output, int input) override { where[output] = inputs[input]->data(); }
  void share_output(int output, int earlier) override { where[output] = where[earlier]; }

  bool runs_again = false;  // And so needs its inputs.
  std::vector<std::shared_ptr<GuardedBuffer>> inputs;
  std::deque<GuardedBuffer> owned;
  std::vector<Literal> results;
  std::map<int, char*> where;
};

bool is_close(Scalar a, Scalar b) {
  if (!is_float(a.type())) return a == b;
  const double x = a.as_double();
  const double y = b.as_double();
  const double tolerance = a.type() == DType::kF64 ? 1e-11 : (is_half(a.type()) ? 1e-2 : 2e-4);
  return x == y || (std::isnan(x) && std::isnan(y)) ||
         (std::isfinite(y) && std::fabs(x - y) <= tolerance * (1 + std::fabs(y)));
}

}  // namespace

const cpu::Backend& backend_for(const cpu::Target& target) {
  static std::mutex mutex;
  static HashMap<cpu::Backend> backends;
  const std::scoped_lock lock(mutex);
  return backends
      .try_emplace(Hash::of(cpu::Backend(target), target.machine.vector_registers, target.machine.costs.team == 0),
                   target)
      .first->second;
}

cpu::Target with_eager_threads(int cores) {
  cpu::Target target = cpu::with_cores(cpu::native_target(), cores);
  ir::Costs& costs = target.machine.costs;
  costs.team = 0;
  costs.thread = costs.awake_thread = costs.chunk = 400;
  return target;
}

jit::Context& context() {
  static jit::Context shared;
  return shared;
}

Literal random_literal(DType type, const Dims& dims, std::mt19937_64& random) {
  Literal literal(type, dims);
  std::normal_distribution<double> normal;
  for (int64_t i = 0; i < literal.size(); ++i) {
    literal.set(
        i, is_float(type) ? Scalar::from_double(type, normal(random)) : Scalar::from_bits(type, random() % 41 - 20));
  }
  return literal;
}

ir::Results run(const runtime::Executable& executable, const ir::Graph& graph, std::span<const int64_t> symbols,
                std::span<const Literal> inputs, int threads) {
  Buffers buffers;
  std::vector<const void*> addresses;
  for (const Literal& input : inputs)
    addresses.push_back(buffers.inputs.emplace_back(std::make_shared<GuardedBuffer>(input))->data());
  for (const ir::Tensor& output : graph.outputs)
    buffers.results.emplace_back(output.type(), ir::evaluate(output.shape(), symbols));

  runtime::Workers workers(threads);
  const FlushDenormals flush;
  runtime::Team team(workers.pool());
  ir::Results results;
  buffers.runs_again = executable.weight_cache->has_work();
  for (int left = buffers.runs_again ? kRunsToPack + 1 : 1; left > 0; --left)
    results.checks_hold =
        runtime::CpuRun(executable, team, context().weights).run(addresses, {symbols.begin(), symbols.end()}, buffers);
  for (int output = 0; const Literal& shaped : buffers.results)
    results.outputs.emplace_back(shaped.type(), shaped.dims(), buffers.where.at(output++));
  return results;
}

std::string difference(const ir::Results& actual, const ir::Results& expected) {
  if (actual.checks_hold != expected.checks_hold) return "the checks disagree";
  if (actual.outputs.size() != expected.outputs.size()) return "the numbers of outputs differ";
  for (size_t output = 0; output < expected.outputs.size() && expected.checks_hold; ++output) {
    const Literal& a = actual.outputs[output];
    const Literal& b = expected.outputs[output];
    if (a.size() != b.size() || a.type() != b.type()) return text("output {} has another size or type", output);
    for (int64_t i = 0; i < a.size(); ++i) {
      if (!is_close(a.at(i), b.at(i)))
        return text("element {} of output {} is {}, not {}", i, output, a.at(i), b.at(i));
    }
  }
  return "";
}

Compiled::Compiled(std::string_view source, const cpu::Target& target)
    : parsed_(ir::parse(source)),
      executable_(backend_for(target).compile(parsed_.graph)),
      cores_(target.machine.cores) {}

std::string with_fixed_sizes(std::string_view source, int n, int m) {
  const std::string first = std::regex_replace(std::string(source), std::regex(R"(\bn\b)"), std::to_string(n));
  return std::regex_replace(first, std::regex(R"(\bm\b)"), std::to_string(m));
}

Dims symbols_for(const ir::ParsedGraph& parsed, const Sizes& sizes) {
  Dims symbols;
  for (const std::string& name : parsed.symbols) symbols.push_back(sizes.at(name));
  return symbols;
}

std::vector<Literal> inputs_for(const ir::ParsedGraph& parsed, const Dims& symbols) {
  std::mt19937_64 random(element_count(symbols));
  std::vector<Literal> inputs;
  inputs.reserve(parsed.inputs.size());
  for (const ir::Tensor& input : parsed.inputs)
    inputs.push_back(random_literal(input.type(), ir::evaluate(input.shape(), symbols), random));
  return inputs;
}

ir::Results Compiled::results(const Sizes& sizes, int threads) const {
  const Dims symbols = symbols_for(parsed_, sizes);
  return run(executable_, parsed_.graph, symbols, inputs_for(parsed_, symbols), threads);
}

std::string Compiled::difference_from_interpreter(const Sizes& sizes) const {
  const Dims symbols = symbols_for(parsed_, sizes);
  return difference(results(sizes, cores_), ir::interpret(parsed_.graph, symbols, inputs_for(parsed_, symbols)));
}

}  // namespace xlalite::harness
