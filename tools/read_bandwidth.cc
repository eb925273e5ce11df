// Prints how fast all cores together read memory, which bounds the speed of generating text.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <numeric>
#include <thread>
#include <vector>

namespace {

constexpr size_t kWordsOfAStep = 16;

// Processors prefetch further for several runs than for one.
template <size_t kRuns>
uint64_t read(const uint64_t* words, size_t count) {
  const size_t each = count / kRuns / kWordsOfAStep * kWordsOfAStep;
  std::array<uint64_t, kWordsOfAStep> totals = {};
  for (size_t at = 0; at < each; at += kWordsOfAStep) {
    for (size_t run = 0; run < kRuns; ++run) {
      for (size_t word = 0; word < kWordsOfAStep; ++word) totals[word] += words[run * each + at + word];
    }
  }
  return std::reduce(totals.begin(), totals.end());
}

}  // namespace

int main() {
  constexpr size_t kBytes = 1'000'000'000;
  constexpr int kRounds = 11;
  const std::vector<uint64_t> words(kBytes / sizeof(uint64_t), 1);
  const size_t cores = std::max(std::thread::hardware_concurrency(), 1U);
  const size_t share = words.size() / cores;
  double best = 0;
  for (const auto reader : {read<1>, read<2>, read<4>, read<8>}) {
    std::vector<double> rates;
    for (int round = 0; round < kRounds; ++round) {
      std::vector<uint64_t> counts(cores);
      const auto start = std::chrono::steady_clock::now();
      std::vector<std::jthread> threads;
      for (size_t core = 0; core < cores; ++core)
        threads.emplace_back([&, core] { counts[core] = reader(&words[core * share], share); });
      threads.clear();
      const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
      rates.push_back(static_cast<double>(counts[0] * cores * sizeof(uint64_t)) / seconds.count());
    }
    std::ranges::sort(rates);
    best = std::max(best, rates[kRounds / 2]);
  }
  std::printf("%.1f GB a second on %zu cores\n", best / 1e9, cores);
}
