// Measures on this machine those of ir::Costs that a small loop can show, beside the values that the compiler uses.
#include <algorithm>
#include <array>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <thread>
#include <vector>

#include "cpu/backend.h"
#include "ir/parse.h"
#include "runtime/cpu_run.h"

namespace xlalite {
namespace {

using Clock = std::chrono::steady_clock;

// The least of several tries, since other work only adds time.
double least_seconds(const auto& work) {
  double least = 1e9;
  for (int left = 15; left > 0; --left) {
    const auto start = Clock::now();
    work();
    least = std::min(least, std::chrono::duration<double>(Clock::now() - start).count());
  }
  return least;
}

// Every core multiplies two integers in three cycles.
double seconds_per_cycle() {
  constexpr int kSteps = 1'000'000;
  const auto chain = [] {
    uint64_t x = 3;
    for (int left = kSteps; left > 0; --left) {
      x *= x;
      asm volatile("" : "+r"(x));
    }
  };
  return least_seconds(chain) / kSteps / 3;
}

struct Results : runtime::OutputAllocator {
  void* allocate(int /*output*/, DType /*type*/) override { return memory; }
  void share_input(int /*output*/, int /*input*/) override {}
  void share_output(int /*output*/, int /*earlier*/) override {}
  char* memory = nullptr;
};

// One run of IR text with one input and one output, and perhaps a weight, each of at most `bytes`, on one thread.
double seconds_of(const std::string& source, size_t bytes) {
  const runtime::Executable executable = cpu::Backend().compile(ir::parse(source).graph);
  const runtime::Memory memory = runtime::allocate(2 * bytes + runtime::kAlignment);
  std::fill_n(reinterpret_cast<float*>(memory.get()), 2 * bytes / sizeof(float), 1);  // Products would skip zeros.
  const std::array<const void*, 2> inputs = {memory.get(), memory.get()};
  Results results;
  results.memory = memory.get() + bytes;
  const runtime::ThreadPool pool;
  runtime::Team team(pool);
  runtime::WeightStore weights;
  runtime::CpuRun run(executable, team, weights);
  const size_t runs = std::clamp<size_t>((16 << 20) / bytes, 1, 2000);
  const auto repeat = [&] {
    for (size_t left = runs; left > 0; --left) run.run(inputs, {}, results);
  };
  return least_seconds(repeat) / static_cast<double>(runs);
}

double seconds_of_map(int64_t elements, const std::string& element, int64_t stride = 1) {
  return seconds_of(text("x = input f32[{}]  y = map [i < {}] {}", elements * stride, elements, element),
                    4 * elements * stride);
}

double seconds_of_product(int64_t rows, int64_t terms, int64_t columns) {
  const std::string source = text(
      "x = input f32[{0}, {1}]  w = weight f32[{1}, {2}]  y = reduce add [i < {0}, j < {2}] [k < {1}] x[i, k] * w[k, "
      "j]",
      rows, terms, columns);
  return seconds_of(source, 4 * std::max({rows * terms, terms * columns, rows * columns}));
}

double seconds_to_wake_a_thread() {
  std::mutex mutex;
  std::condition_variable_any changed;
  std::optional<Clock::time_point> asked;
  std::vector<double> seconds;
  {
    const std::jthread sleeper([&](const std::stop_token& stop) {
      for (std::unique_lock lock(mutex); changed.wait(lock, stop, [&] { return asked.has_value(); }); asked.reset())
        seconds.push_back(std::chrono::duration<double>(Clock::now() - asked.value()).count());
    });
    for (int left = 100; left > 0; --left) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
      const std::scoped_lock lock(mutex);
      asked = Clock::now();
      changed.notify_one();
    }
  }
  std::ranges::sort(seconds);
  return seconds.at(seconds.size() / 2);
}

void measure() {
  const ir::Machine& machine = cpu::native_target().machine;
  const ir::Costs& costs = machine.costs;
  const double cycle = seconds_per_cycle();
  std::printf("%s at %.2f GHz. In cycles:\n%-16s%10s%10s\n", cpu::native_target().cpu.c_str(), 1e-9 / cycle, "cost",
              "used", "measured");
  const auto print = [&](const char* name, double used, double seconds, int64_t units) {
    std::printf("%-16s%10.5g%10.3g\n", name, used, seconds / cycle / static_cast<double>(units));
  };

  const int64_t lanes = machine.vector_bytes / 4;
  const int64_t few = machine.l1_bytes / 16;  // Input and output fill half of the first-level cache.
  const std::string plain = "x[i] + 1.0";
  const double launch = seconds_of_map(lanes, plain);
  const double pass = seconds_of_map(few, plain);
  print("kernel", costs.kernel, launch, 1);
  print("store", costs.store, pass - launch, few / lanes);
  std::string polynomial = plain;
  constexpr int kTerms = 8;
  for (int term = 0; term < kTerms; ++term) polynomial = text("({}) * x[i] + 1.0", polynomial);
  print("operation", costs.operation, seconds_of_map(few, polynomial) - launch, few / lanes * (2 * kTerms + 1));
  print("shuffled_load", costs.shuffled_load, seconds_of_map(few / 2, "x[2 * i] + 1.0", 2) - launch, few / lanes);
  print("gathered_lane", costs.gathered_lane, seconds_of_map(few / 4, "x[11 * i] + 1.0", 11) - launch, few / 4);

  // Each element is read and written: 8 bytes.
  const int64_t in_l2 = machine.l2_bytes / 16;
  print("l2_byte", costs.l2_byte, seconds_of_map(in_l2, plain), 8 * in_l2);
  print("l3_byte", costs.l3_byte, seconds_of_map(8 * in_l2, plain), 64 * in_l2);
  print("memory_byte", costs.memory_byte, seconds_of_map(1 << 26, plain), 8 << 26);

  // Each is what is left of a time when the one before it is taken away. All operands are in the first-level cache.
  const int vectors = machine.vector_registers >= 32 ? 4 : 2;
  const int64_t panel = vectors * lanes;
  const int64_t rows = machine.tile_rows(vectors);
  const auto without_terms = [&](int64_t tiles, int64_t panels) {
    return 2 * seconds_of_product(tiles * rows, 16, panels * panel) -
           seconds_of_product(tiles * rows, 32, panels * panel);
  };
  constexpr int64_t kMoreTiles = 4;
  const double narrow = (without_terms(1 + kMoreTiles, 1) - without_terms(1, 1)) / kMoreTiles;
  const double tile = (without_terms(1 + kMoreTiles, 3) - without_terms(1, 3)) / kMoreTiles / 2 - narrow / 2;
  print("product_tile", costs.product_tile, tile, 1);
  print("product_row", costs.product_row, narrow - tile, rows);
  print("product_call", costs.product_call, without_terms(1, 1) - narrow - launch, 1);
  print("thread", costs.thread, seconds_to_wake_a_thread(), 1);
}

}  // namespace
}  // namespace xlalite

int main() { xlalite::measure(); }  // NOLINT(bugprone-exception-escape)
