// Times our products and convolutions against oneDNN and OpenBLAS, on all cores, with the shapes of the benchmark's
// models. We and oneDNN pack the weights beforehand; OpenBLAS has no call for that. An argument picks cases by name.
#include <cblas.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstring>
#include <ctime>
#include <dnnl.hpp>
#include <iostream>
#include <random>
#include <thread>

#include "base/text.h"
#include "cpu/backend.h"
#include "ir/parse.h"
#include "runtime/cpu_run.h"
#include "runtime/pool.h"

namespace xlalite {
namespace {

using Clock = std::chrono::steady_clock;
using Work = std::function<void()>;

// A matrix product, or with a `side`, the convolution of a square image with the padding SAME.
struct Case {
  int64_t output_side() const { return (side + stride - 1) / stride; }
  int64_t output_rows() const { return side == 0 ? rows : output_side() * output_side(); }
  int64_t border() const { return ((output_side() - 1) * stride + window - side) / 2; }
  double operations() const { return 2.0 * static_cast<double>(output_rows() * window * window * inputs * outputs); }

  std::string_view name;
  int64_t rows;
  int64_t inputs;
  int64_t outputs;
  int64_t side = 0;
  int64_t window = 1;
  int64_t stride = 1;
};

constexpr Case kCases[] = {
    {"large", 2048, 2048, 2048},       {"bert_base", 128, 768, 768},    {"bert_base", 128, 768, 3072},
    {"bert_base", 128, 3072, 768},     {"bert_mini", 32, 256, 256},     {"bert_mini", 32, 256, 1024},
    {"bert_mini", 32, 1024, 256},      {"deepfm", 64, 429, 256},        {"deepfm", 64, 256, 128},
    {"resnet50", 0, 3, 64, 224, 7, 2}, {"resnet50", 3136, 64, 256},     {"resnet50", 3136, 256, 64},
    {"resnet50", 0, 64, 64, 56, 3},    {"resnet50", 784, 128, 512},     {"resnet50", 784, 512, 128},
    {"resnet50", 0, 128, 128, 28, 3},  {"resnet50", 196, 256, 1024},    {"resnet50", 196, 1024, 256},
    {"resnet50", 0, 256, 256, 14, 3},  {"resnet50", 49, 512, 2048},     {"resnet50", 49, 2048, 512},
    {"resnet50", 0, 512, 512, 7, 3},   {"resnet50", 1, 2048, 1000},     {"mobilenet_v2", 0, 3, 32, 224, 3, 2},
    {"mobilenet_v2", 12544, 16, 96},   {"mobilenet_v2", 3136, 24, 144}, {"mobilenet_v2", 3136, 144, 24},
    {"mobilenet_v2", 784, 32, 192},    {"mobilenet_v2", 196, 384, 64},  {"mobilenet_v2", 196, 96, 576},
    {"mobilenet_v2", 49, 960, 160},    {"mobilenet_v2", 49, 320, 1280},
};

struct Array {
  explicit Array(int64_t count) : count(count), block(runtime::allocate(count * sizeof(float))) {
    std::mt19937 random(count);
    std::generate_n(data(), count, [&] { return std::uniform_real_distribution<float>(-1, 1)(random); });
  }
  float* data() const { return reinterpret_cast<float*>(block.get()); }

  int64_t count;
  runtime::Memory block;
};

struct Operands {
  explicit Operands(const Case& c)
      : x((c.side == 0 ? c.rows : c.side * c.side) * c.inputs),
        w(c.window * c.window * c.inputs * c.outputs),
        y(c.output_rows() * c.outputs) {}

  Array x;
  Array w;
  Array y;
};

int cores() { return cpu::native_target().machine.cores; }

// Spins between calls, as OpenMP's threads do.
class SpinningPool {
 public:
  SpinningPool() : slots_(cores() - 1) {
    for (std::atomic<Work*>& slot : slots_) {
      threads_.emplace_back([&slot](const std::stop_token& stop) {
        while (!stop.stop_requested() || slot != nullptr) {
          if (slot != nullptr) (*std::unique_ptr<Work>(slot.exchange(nullptr)))();
        }
      });
    }
  }

  void schedule(Work work) {
    std::atomic<Work*>& slot = slots_[next_++ % slots_.size()];
    while (slot != nullptr) std::this_thread::yield();
    slot = new Work(std::move(work));
  }

 private:
  size_t next_ = 0;
  std::vector<std::atomic<Work*>> slots_;
  std::vector<std::jthread> threads_;
};

double seconds_of(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

// A library's threads spin after its last call, for as long as its build says, and would take a core from the next.
// This does not sleep, since some kernels put all threads of an idle machine on one core.
void outlast_other_threads() {
  const auto others = [] { return seconds_of(CLOCK_PROCESS_CPUTIME_ID) - seconds_of(CLOCK_THREAD_CPUTIME_ID); };
  for (int tries = 0; tries < 100; ++tries) {
    const double before = others();
    for (const auto end = Clock::now() + std::chrono::milliseconds(20); Clock::now() < end;) std::this_thread::yield();
    if (others() - before < 1e-4) return;
  }
  throw std::runtime_error("a library's threads spin for over 2 s; is OMP_WAIT_POLICY set?");
}

double median_seconds(const Work& work) {
  std::vector<double> times;
  for (const auto end = Clock::now() + std::chrono::milliseconds(40); times.size() < 4 || Clock::now() < end;) {
    const auto start = Clock::now();
    work();
    times.push_back(std::chrono::duration<double>(Clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

std::string source_of(const Case& c) {
  if (c.side == 0) {
    return text(
        "x = input f32[{0}, {1}]  w = weight f32[{1}, {2}]  y = reduce add [i < {0}, j < {2}] [k < {1}] x[i, k] * w[k, "
        "j]",
        c.rows, c.inputs, c.outputs);
  }
  return text(R"(x = input f32[{0}, {0}, {1}]
                 w = weight f32[{3}, {3}, {1}, {2}]
                 padded = map [i < {7}, j < {7}, c < {1}]
                   let inside = and(and(and(holds(i - {5}), holds({0} + {5} - 1 - i)), holds(j - {5})), holds({0} + {5} - 1 - j)) in
                   select(inside, x[i - {5}, j - {5}, c] if(inside), 0)
                 y = reduce add [i < {6}, j < {6}, n < {2}] [a < {3}, b < {3}, c < {1}] padded[i * {4} + a, j * {4} + b, c] * w[a, b, c, n])",
              c.side, c.inputs, c.outputs, c.window, c.stride, c.border(), c.output_side(),
              (c.output_side() - 1) * c.stride + c.window);
}

class Ours : runtime::OutputAllocator {
 public:
  Ours(const Case& c, const Operands& operands)
      : operands_(operands), executable_(cpu::Backend().compile(ir::parse(source_of(c)).graph)) {}

  double seconds() {
    SpinningPool helpers;
    const runtime::ThreadPool pool{cores(), [&](Work work) { helpers.schedule(std::move(work)); }};
    const std::array<const void*, 2> inputs = {operands_.x.data(), operands_.w.data()};
    return median_seconds([&] {
      runtime::Team team(pool);
      runtime::CpuRun(executable_, team, weights_).run(inputs, {}, *this);
    });
  }

 private:
  runtime::Hold hold_input(int /*input*/) override { return std::make_shared<int>(); }
  void* allocate(int /*output*/, DType /*type*/) override { return operands_.y.data(); }
  void share_input(int /*output*/, int /*input*/) override {}
  void share_output(int /*output*/, int /*earlier*/) override {}

  const Operands& operands_;
  runtime::WeightStore weights_;
  runtime::Executable executable_;
};

// With TensorFlow's layout of the input and the result.
Work onednn(const Case& c, const Operands& operands) {
  using Tag = dnnl::memory::format_tag;
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  static dnnl::stream stream(engine);
  const auto shaped = [](const dnnl::memory::dims& dims, Tag tag) {
    return dnnl::memory::desc(dims, dnnl::memory::data_type::f32, tag);
  };
  const bool is_matrix = c.side == 0;
  const auto x = is_matrix ? shaped({c.rows, c.inputs}, Tag::ab) : shaped({1, c.inputs, c.side, c.side}, Tag::nhwc);
  const auto w =
      is_matrix ? shaped({c.inputs, c.outputs}, Tag::ab) : shaped({c.outputs, c.inputs, c.window, c.window}, Tag::hwio);
  const auto y = is_matrix ? shaped({c.rows, c.outputs}, Tag::ab)
                           : shaped({1, c.outputs, c.output_side(), c.output_side()}, Tag::nhwc);
  const auto any = shaped(w.get_dims(), Tag::any);
  const int64_t behind = (c.output_side() - 1) * c.stride + c.window - c.side - c.border();
  const dnnl::primitive_desc chosen =
      is_matrix ? dnnl::primitive_desc(dnnl::matmul::primitive_desc(engine, x, any, y))
                : dnnl::convolution_forward::primitive_desc(
                      engine, dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_auto, x, any, y,
                      {c.stride, c.stride}, {c.border(), c.border()}, {behind, behind});
  dnnl::memory given(w, engine, operands.w.data());
  dnnl::memory packed(chosen.weights_desc(), engine);
  dnnl::reorder(given, packed).execute(stream, given, packed);
  const std::unordered_map<int, dnnl::memory> arguments = {{DNNL_ARG_SRC, {x, engine, operands.x.data()}},
                                                           {DNNL_ARG_WEIGHTS, packed},
                                                           {DNNL_ARG_DST, {y, engine, operands.y.data()}}};
  return [primitive = dnnl::primitive(chosen), arguments] {
    primitive.execute(stream, arguments);
    stream.wait();
  };
}

void openblas(const Case& c, const Operands& operands) {
  const auto [m, k, n] = std::array{static_cast<int>(c.rows), static_cast<int>(c.inputs), static_cast<int>(c.outputs)};
  if (m == 1)
    return cblas_sgemv(CblasRowMajor, CblasTrans, k, n, 1, operands.w.data(), n, operands.x.data(), 1, 0,
                       operands.y.data(), 1);
  cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, m, n, k, 1, operands.x.data(), k, operands.w.data(), n, 0,
              operands.y.data(), n);
}

// Independent multiply-adds in registers, on all cores.
double peak_operations_per_second() {
  using Vector = float __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));
  constexpr int kChains = 12;
  constexpr int kSteps = 4'000'000;
  const auto spin = [] {
    volatile float seed = 0.5F;
    std::array<Vector, kChains> sums;
    for (Vector& sum : sums) sum = Vector{} + seed;
    const Vector factor = Vector{} + seed;
    for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
      for (Vector& sum : sums) sum = sum * factor + factor;
    }
    for (const Vector& sum : sums) seed = sum[0] + sum[sizeof(Vector) / sizeof(float) - 1];
  };
  const double seconds = median_seconds([&] {
    std::vector<std::jthread> threads(cores());
    for (std::jthread& thread : threads) thread = std::jthread(spin);
  });
  return 2.0 * kSteps * kChains * sizeof(Vector) / sizeof(float) * cores() / seconds;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// Returns our speed over the faster library's.
double compare(const Case& c) {
  constexpr int kRounds = 5;
  const Operands operands(c);
  Ours ours(c, operands);
  const Work library = onednn(c, operands);
  library();
  const std::vector<float> expected(operands.y.data(), operands.y.data() + operands.y.count);
  std::array<std::vector<double>, 4> rates;
  for (int round = 0; round < kRounds; ++round) {
    outlast_other_threads();
    rates[1].push_back(c.operations() / median_seconds(library));
    outlast_other_threads();
    rates[2].push_back(c.side == 0 ? c.operations() / median_seconds([&] { openblas(c, operands); }) : 0);
    std::memset(operands.y.data(), 0, operands.y.count * sizeof(float));
    outlast_other_threads();
    rates[0].push_back(c.operations() / ours.seconds());
    if (c.name == "large") rates[3].push_back(peak_operations_per_second());
  }
  const bool agrees = std::ranges::equal(expected, std::span(operands.y.data(), operands.y.count),
                                         [](float a, float b) { return std::abs(a - b) < 1e-3F; });
  if (!agrees) throw std::runtime_error("our result differs from oneDNN's");
  const double lead = median(rates[0]) / std::max(median(rates[1]), median(rates[2]));
  const std::string shape =
      c.side == 0 ? text("{} x {} x {}", c.rows, c.inputs, c.outputs)
                  : text("{0}x{0}/{1} on {2}, {3} to {4}", c.window, c.stride, c.side, c.inputs, c.outputs);
  std::cout << text("{:14}{:26}{:9.0f}{:9.0f}{:9.0f}{:8.2f}x", c.name, shape, median(rates[0]) / 1e9,
                    median(rates[1]) / 1e9, median(rates[2]) / 1e9, lead);
  if (c.name == "large")
    std::cout << text("  {:.0f}% of the peak of {:.0f}", 100 * median(rates[0]) / median(rates[3]),
                      median(rates[3]) / 1e9);
  std::cout << '\n' << std::flush;
  return lead;
}

}  // namespace
}  // namespace xlalite

int main(int count, char** arguments) try {
  std::cout << xlalite::text("{:40}{:>9}{:>9}{:>9}{:>9}\n", "GFLOP/s, as a direct sum", "xlalite", "oneDNN", "OpenBLAS",
                             "lead");
  double sum_of_logs = 0;
  int cases = 0;
  for (const xlalite::Case& c : xlalite::kCases) {
    if (count > 1 && c.name != arguments[1]) continue;
    sum_of_logs += std::log(xlalite::compare(c));
    ++cases;
  }
  std::cout << xlalite::text("geometric mean {:.2f}x\n", std::exp(sum_of_logs / cases));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
